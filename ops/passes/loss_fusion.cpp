#include <algorithm>
#include <optional>
#include <utility>

#include "graph/ir/uses.h"
#include "ops/index_check/fault_flag.h"
#include "ops/loss/loss.h"
#include "ops/passes/passes.h"

namespace reprise::ops {
namespace {

using graph::NodeId;

// Whether the loss may be computed as late as its gradient, which alone takes its normalizers.
bool can_wait(const graph::Graph& graph, const graph::Uses& uses, NodeId loss, NodeId gradient) {
  const graph::Node& node = graph.nodes[loss];
  const auto has_changed = [&](const graph::Operand& operand) {
    return uses.is_written(operand.buffer, loss + 1, gradient + 1);
  };
  const std::span readers = uses.readers(node.writes[0].buffer);
  return uses.readers(node.writes[1].buffer).size() == 1 && !uses.has_barrier(loss, gradient) &&
         (readers.empty() || readers.front() > gradient) && !has_changed(node.writes[0]) &&
         std::ranges::none_of(node.reads, has_changed);
}

// Whether an update between the two needs the loss's check of the labels.
bool has_update_between(std::span<const NodeId> flag_readers, NodeId loss, NodeId gradient) {
  const auto next = std::ranges::upper_bound(flag_readers, loss);
  return next != flag_readers.end() && *next < gradient;
}

}  // namespace

graph::Graph fuse_loss(graph::Graph graph) {
  const graph::Uses uses(graph);
  const std::optional<graph::BufferId> flag = fault_flag_in(graph);
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    graph::Node& node = graph.nodes[id];
    if (node.reads.size() != 4 || settings_of<CrossEntropyGradient>(node) == nullptr) continue;
    const std::optional<NodeId> loss = uses.producer(node.reads.back().buffer);
    if (!loss || !can_wait(graph, uses, *loss, id)) continue;
    if (flag && has_update_between(uses.readers(*flag), *loss, id)) continue;
    node.reads.pop_back();
    node.writes.push_back(graph.nodes[*loss].writes[0]);
    node.cost = runtime::cost_of(node);
    graph::absorb(node, std::exchange(graph.nodes[*loss], {}));
  }
  erase_emptied(graph);
  return graph;
}

}  // namespace reprise::ops
