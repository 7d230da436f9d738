// Makes one node of a depthwise convolution and batch norm's statistics of its result.

#include <optional>
#include <utility>

#include "graph/ir/node_order.h"
#include "graph/ir/uses.h"
#include "ops/convolution/with_statistics.h"
#include "ops/fusion/passes.h"

namespace reprise::ops {
namespace {

bool is_depthwise(const graph::Node& node) {
  const auto* const op = settings_of<Convolution>(node);
  return op != nullptr && op->computed == Role::result && op->sweep.groups > 1 &&
         node.reads[op->input_of(Role::filter)].layout.shape[1] == 1 &&
         node.reads[op->input_of(Role::image)].layout.element_count() > 0;
}

}  // namespace

graph::Graph fuse_convolution_statistics(graph::Graph graph, const Rewriting& rewriting) {
  // Only a race can tell whether the fused kernel is the faster one.
  if (!rewriting.target().is_gpu || !rewriting.runs(Pass::tune)) return graph;
  const graph::Uses uses(graph);
  graph::NodeOrder order(graph);
  for (graph::NodeId id = 0; id < graph.nodes.size(); ++id) {
    graph::Node& node = graph.nodes[id];
    const auto* const statistics = settings_of<norm::BatchStatistics>(node);
    if (statistics == nullptr) continue;
    const std::optional<graph::NodeId> maker = uses.producer(node.reads.front().buffer);
    if (!maker) continue;
    graph::Node& fused = graph.nodes[*maker];
    if (!is_depthwise(fused) || fused.writes.front() != node.reads.front() ||
        !order.may_meet(id, *maker)) {
      continue;
    }
    fused.operation =
        make_op(ConvolutionWithStatistics{*settings_of<Convolution>(fused), *statistics});
    fused.reads.insert(fused.reads.end(), node.reads.begin() + 1, node.reads.end());
    fused.writes.insert(fused.writes.begin(), node.writes.begin(), node.writes.end());
    fused.cost = runtime::cost_of(fused);
    graph::absorb(fused, std::exchange(node, {}));
  }
  std::move(order).apply();
  return graph;
}

}  // namespace reprise::ops
