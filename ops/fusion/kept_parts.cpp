#include "ops/fusion/kept_parts.h"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "graph/ir/uses.h"
#include "ops/base/order.h"
#include "ops/codegen/elementwise.h"

namespace reprise::ops {
namespace {

using graph::BufferId;
using graph::Node;
using graph::NodeId;
using graph::Operand;

constexpr std::size_t kLeastWholeBytes = std::size_t{2} << 20U;
// The copy of a third moves as many bytes as it frees, as the cheapest dropped activation does.
constexpr std::size_t kLeastParts = 3;

// The one way in which `readers` see `buffer`.
std::optional<Operand> common_read(const graph::Graph& graph, std::span<const NodeId> readers,
                                   BufferId buffer) {
  std::optional<Operand> part;
  for (const NodeId reader : readers) {
    for (const Operand& read : graph.nodes[reader].reads) {
      if (read.buffer != buffer) continue;
      if (part && read != *part) return std::nullopt;
      part = read;
    }
  }
  return part;
}

// The same order of axes, without the gaps.
Layout packed(const Layout& layout) {
  return dense_in_order(layout.shape, layout.dtype, axes_in_memory(layout.shape, {&layout, 1}));
}

Node copy_node(const Label& label, Operand from, Operand to) {
  const Dims axes = axes_in_memory(to.layout.shape, {&to.layout, 1});
  for (Layout* const layout : {&from.layout, &to.layout}) {
    layout->shape = permuted(layout->shape, axes);
    layout->strides = permuted(layout->strides, axes);
  }
  const DType dtype = to.layout.dtype;
  Node node{.operation = make_op(Elementwise::conversion(dtype, dtype)),
            .label = label,
            .reads = {from},
            .writes = {to}};
  node.label.name += "/keep";
  node.label.serial = 0;
  node.cost = runtime::cost_of(node);
  return node;
}

}  // namespace

double keep_parts(graph::Graph& graph, const runtime::Rewriting& rewriting, NodeId peak,
                  double time_us) {
  const graph::Uses uses(graph);
  std::vector<std::vector<Node>> copies(peak);  // To run just after each node.
  for (BufferId whole = 0, count = static_cast<BufferId>(graph.buffers.size()); whole < count;
       ++whole) {
    const std::optional<NodeId> producer = uses.producer(whole);
    const std::size_t bytes = graph.buffers[whole].bytes;
    if (!producer || *producer >= peak || bytes < kLeastWholeBytes) continue;
    const std::span readers = uses.readers(whole);
    const std::span late(std::ranges::lower_bound(readers, peak), readers.end());
    const std::optional<Operand> part = common_read(graph, late, whole);
    if (!part || !is_floating(part->layout.dtype)) continue;
    const Operand kept{.buffer = static_cast<BufferId>(graph.buffers.size()),
                       .layout = packed(part->layout)};
    const auto takes_it = [&](NodeId id) {
      Node changed = graph.nodes[id];
      std::ranges::replace(changed.reads, *part, kept);
      return runtime::op_of(changed).takes(rewriting.device(), rewriting.signature_of(changed));
    };
    const std::size_t kept_bytes = kept.layout.extent_bytes();
    const double copy_us =
        rewriting.target().launch_gap_us +
        rewriting.target().busy_us({.bytes = 2 * static_cast<double>(kept_bytes)});
    if (kLeastParts * kept_bytes > bytes || copy_us > time_us ||
        !std::ranges::all_of(late, takes_it)) {
      continue;
    }
    time_us -= copy_us;
    for (const NodeId id : late) std::ranges::replace(graph.nodes[id].reads, *part, kept);
    const Node& copy =
        copies[*producer].emplace_back(copy_node(graph.nodes[*producer].label, *part, kept));
    graph.buffers.push_back({.name = copy.label.name, .bytes = kept_bytes});
  }

  std::vector<Node> nodes;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    nodes.push_back(std::move(graph.nodes[id]));
    if (id < peak) std::ranges::move(copies[id], std::back_inserter(nodes));
  }
  graph.nodes = std::move(nodes);
  return time_us;
}

}  // namespace reprise::ops
