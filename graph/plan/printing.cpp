#include "graph/plan/printing.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>
#include <optional>
#include <utility>

#include "base/dot_text.h"
#include "base/text.h"
#include "graph/ir/accesses.h"

namespace reprise::graph {
namespace {

using Rows = std::vector<std::vector<std::string>>;

std::string summary(const Plan& plan) {
  Cost all;
  for (const Node& node : plan.graph.nodes) {
    all.bytes += node.cost.bytes;
    all.flops += node.cost.flops;
  }
  return fmt::format(
      "nodes: {}, segments: {}, lanes: {}, arena: {}, live peak: {}, bytes moved: {:.0f}, FLOPs: "
      "{:.0f}",
      plan.slots.size(), plan.slots.empty() ? 0 : plan.slots.back().segment + 1, plan.lane_count,
      readable_bytes(plan.arena_bytes), readable_bytes(plan.live_peak_bytes), all.bytes, all.flops);
}

std::string kind_of(const Node& node) {
  return fmt::format("{}{}", node.operation->kind(), node.capturable ? "" : " (host)");
}

std::string fused_names(const Node& node) {
  std::vector<std::string_view> names;
  names.reserve(node.absorbed.size());
  for (const Absorbed& op : node.absorbed) names.emplace_back(op.label.name);
  return fmt::to_string(fmt::join(names, ", "));
}

// As "b3 b7[256:512]", with the bytes of an operand that is only a part of its buffer.
std::string operand_list(const Graph& graph, const std::vector<Operand>& operands) {
  std::string list;
  for (const Operand& operand : operands) {
    list += fmt::format("{}b{}", list.empty() ? "" : " ", operand.buffer);
    if (operand.layout.extent_bytes() != graph.buffers[operand.buffer].bytes) {
      list += fmt::format("[{}:{}]", operand.offset_bytes, operand.end_bytes());
    }
  }
  return list;
}

std::string node_table(const Plan& plan) {
  Rows rows{{"node", "name", "kind", "phase", "source", "segment", "lane", "waits", "reads",
             "writes", "workspace", "fused"}};
  for (NodeId id = 0; id < plan.slots.size(); ++id) {
    const Node& node = plan.graph.nodes[id];
    const Slot& slot = plan.slots[id];
    rows.push_back({fmt::to_string(id), node.label.name, kind_of(node),
                    std::string(to_string(node.label.phase)), to_string(node.label.where),
                    fmt::to_string(slot.segment), fmt::to_string(slot.lane),
                    fmt::to_string(fmt::join(slot.predecessors, " ")),
                    operand_list(plan.graph, node.reads), operand_list(plan.graph, node.writes),
                    node.workspace ? fmt::format("b{}", *node.workspace) : "", fused_names(node)});
  }
  return format_table("><<<<>><<<<<", std::move(rows));
}

// A row for each reason, in the order of their first nodes, and a blank line. Usually it is empty.
std::string slow_path_table(const Plan& plan) {
  std::map<std::string_view, std::size_t> counts;
  std::vector<NodeId> firsts;
  for (NodeId id = 0; id < plan.slots.size(); ++id) {
    const std::string& reason = plan.graph.nodes[id].label.slow_path;
    if (!reason.empty() && ++counts[reason] == 1) firsts.push_back(id);
  }
  if (firsts.empty()) return "";
  Rows rows{{"nodes", "first", "name", "source", "slow path"}};
  for (const NodeId id : firsts) {
    const Label& label = plan.graph.nodes[id].label;
    rows.push_back({fmt::to_string(counts[label.slow_path]), fmt::to_string(id), label.name,
                    to_string(label.where), label.slow_path});
  }
  return format_table(">><<<", std::move(rows)) + '\n';
}

std::string buffer_table(const Plan& plan) {
  const Accesses accesses(plan.graph);
  std::vector<std::optional<std::pair<NodeId, NodeId>>> users(plan.graph.buffers.size());
  for (NodeId id = 0; id < plan.slots.size(); ++id) {
    for (const Access& access : accesses.of(id)) {
      auto& first_and_last = users[access.buffer];
      first_and_last = {first_and_last ? first_and_last->first : id, id};
    }
  }
  Rows rows{{"buffer", "name", "bytes", "offset", "first use", "last use"}};
  for (BufferId id = 0; id < users.size(); ++id) {
    const auto& first_and_last = users[id];
    if (!first_and_last) continue;
    const Buffer& buffer = plan.graph.buffers[id];
    const bool is_external = buffer.residence == Residence::external;
    rows.push_back({fmt::format("b{}", id), buffer.name, fmt::to_string(buffer.bytes),
                    is_external ? "external" : fmt::to_string(plan.offsets_bytes[id]),
                    fmt::to_string(first_and_last->first), fmt::to_string(first_and_last->second)});
  }
  return format_table("<<>>>>", std::move(rows));
}

std::string_view fill_color(Phase phase) {
  if (phase == Phase::forward) return "lightblue";
  return phase == Phase::backward ? "moccasin" : "palegreen";
}

std::string dot_node(const Plan& plan, NodeId id) {
  const Node& node = plan.graph.nodes[id];
  std::vector<std::string> lines{fmt::format("{}: {}", id, node.label.name),
                                 fmt::format("{}, {}, lane {}", kind_of(node),
                                             to_string(node.label.phase), plan.slots[id].lane),
                                 to_string(node.label.where)};
  if (!node.absorbed.empty()) lines.push_back("fused: " + fused_names(node));
  if (!node.label.slow_path.empty()) lines.push_back("slow path: " + node.label.slow_path);
  for (const Operand& write : node.writes) {
    const Buffer& buffer = plan.graph.buffers[write.buffer];
    lines.push_back(fmt::format("writes b{} {}", write.buffer, buffer.name));
    if (buffer.residence == Residence::temporary) {
      lines.back() += fmt::format(" at {}", plan.offsets_bytes[write.buffer]);
    }
  }
  for (std::string& line : lines) line = dot_escaped(printable(line));
  return fmt::format("    n{} [label=\"{}\", fillcolor={}];\n", id, fmt::join(lines, "\\n"),
                     fill_color(node.label.phase));
}

}  // namespace

std::string to_text(const Plan& plan) {
  return fmt::format("{}\n\n{}{}\n{}", summary(plan), slow_path_table(plan), node_table(plan),
                     buffer_table(plan));
}

std::string to_dot(const Plan& plan) {
  std::string dot = fmt::format(
      "digraph plan {{\n  label=\"{}\";\n  compound=true;\n  node [shape=box, style=filled];\n",
      summary(plan));
  for (NodeId id = 0; id < plan.slots.size();) {
    const NodeId first = id;
    const std::uint32_t segment = plan.slots[id].segment;
    dot += fmt::format("  subgraph cluster{0} {{\n    label=\"segment {0}\";\n", segment);
    for (; id < plan.slots.size() && plan.slots[id].segment == segment; ++id) {
      dot += dot_node(plan, id);
      for (const NodeId predecessor : plan.slots[id].predecessors) {
        dot += fmt::format("    n{} -> n{};\n", predecessor, id);
      }
    }
    dot += "  }\n";
    if (first > 0) {
      dot += fmt::format("  n{} -> n{} [ltail=cluster{}, lhead=cluster{}, style=dashed];\n",
                         first - 1, first, segment - 1, segment);
    }
  }
  return dot + "}\n";
}

}  // namespace reprise::graph
