#include "ops/passes/passes.h"

#include <utility>

#include "graph/rewrite/passes.h"
#include "ops/base/op_of.h"
#include "ops/codegen/ahead.h"

namespace reprise::ops {

void erase_emptied(graph::Graph& graph) {
  std::erase_if(graph.nodes, [](const graph::Node& node) { return !node.operation; });
}

graph::Graph run_passes(graph::Graph graph, const Rewriting& rewriting) {
  const auto runs = [&](Pass pass) { return rewriting.runs(pass); };
  if (runs(Pass::share_values)) graph = share_values(std::move(graph));
  // These two add in another order than eager work.
  if (!rewriting.keeps_bits()) {
    if (runs(Pass::merge_products)) graph = merge_products(std::move(graph));
    if (runs(Pass::fuse_loss)) graph = fuse_loss(std::move(graph));
  }
  graph = order_index_checks(std::move(graph), rewriting);
  if (runs(Pass::fuse_epilogues)) graph = graph::fuse_epilogues(std::move(graph));
  if (runs(Pass::fuse_elementwise)) graph = fuse_elementwise(std::move(graph), rewriting);
  if (runs(Pass::recompute_cheap)) graph = recompute_cheap(std::move(graph), rewriting);
  if (runs(Pass::elide_copies)) graph = elide_copies(std::move(graph), rewriting);
  if constexpr (kCudaBuilt) {
    if (rewriting.device().id().kind == DeviceKind::cuda) compile_ahead(graph, rewriting);
  }
  return graph;
}

}  // namespace reprise::ops
