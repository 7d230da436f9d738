#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "base/dot_text.h"
#include "base/text.h"
#include "report/formats.h"
#include "report/rows.h"
#include "report/terminal.h"
#include "report/timeline.h"

namespace reprise::report {
namespace {

constexpr std::string_view kCritical = "color=red3, penwidth=2";
// Graphviz refuses to lay out a very wide box.
constexpr std::size_t kWidestLine = 200;
constexpr std::size_t kMostFusedLines = 8;

std::string label_line(std::string_view text) {
  return dot_escaped(shortened(printable(text), kWidestLine)) + "\\n";
}

// From white to orange.
std::string fill_color(double heat) {
  return fmt::format("0.08 {:.2f} 1", 0.8 * heat);
}

std::string label_of(const Profile& profile, const NodeProfile& node, View view) {
  std::string label = label_line(node.name);
  for (const std::string& op : fused_list(node, kMostFusedLines)) label += label_line("+ " + op);
  label += label_line(fmt::format("{}, {}, lane {}", node.op, to_string(node.phase), node.lane));
  if (!node.source.empty()) label += label_line(node.source);
  label += figure(node.time.in(view).median) + " us";
  if (const Bound bound = headroom(profile, node, view).bound; bound != Bound::unknown) {
    label += fmt::format(", {}-bound", to_string(bound));
  }
  return label;
}

std::string edges(const Profile& profile, const Timeline& timeline) {
  const std::vector<std::size_t>& path = timeline.critical_path;
  std::vector<std::optional<std::size_t>> before_on_path(profile.nodes.size());
  for (std::size_t step = 1; step < path.size(); ++step) {
    before_on_path[path[step]] = path[step - 1];
  }
  std::string text;
  for (std::size_t node = 0; node < profile.nodes.size(); ++node) {
    const std::vector<std::size_t>& predecessors = profile.nodes[node].predecessors;
    const std::optional<std::size_t> critical = before_on_path[node];
    for (const std::size_t earlier : predecessors) {
      if (earlier != critical) text += fmt::format("  n{} -> n{};\n", earlier, node);
    }
    if (!critical) continue;
    const bool depends = std::ranges::find(predecessors, *critical) != predecessors.end();
    text += fmt::format("  n{} -> n{} [{}{}];\n", *critical, node, kCritical,
                        depends ? "" : ", style=dashed");
  }
  return text;
}

}  // namespace

std::string to_dot(const Profile& profile, const ReportOptions& options) {
  const View view = options.view.value_or(cost_view(profile));
  const Timeline timeline = timeline_of(profile);
  const std::vector<NodeProfile>& nodes = profile.nodes;
  std::vector<bool> critical(nodes.size());
  for (const std::size_t node : timeline.critical_path) critical[node] = true;
  Microseconds longest(0.001);
  for (const NodeProfile& node : nodes) longest = std::max(longest, node.time.in(view).median);

  std::string text =
      "digraph step {\n  node [shape=box, style=filled, fontname=\"sans-serif\", fontsize=10];\n";
  const bool clustered = timeline.segment_count > 1;
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    const NodeProfile& node = nodes[index];
    if (clustered && (index == 0 || nodes[index - 1].segment != node.segment)) {
      text += fmt::format("  subgraph cluster_{0} {{\n  label=\"segment {0}\";\n", node.segment);
    }
    text +=
        fmt::format("  n{} [label=\"{}\", fillcolor=\"{}\"{}{}];\n", index,
                    label_of(profile, node, view), fill_color(node.time.in(view).median / longest),
                    critical[index] ? ", " : "", critical[index] ? kCritical : "");
    if (clustered && (index + 1 == nodes.size() || nodes[index + 1].segment != node.segment)) {
      text += "  }\n";
    }
  }
  return text + edges(profile, timeline) + "}\n";
}

}  // namespace reprise::report
