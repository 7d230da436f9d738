#include "ops/passes/passes.h"

#include <utility>
#include <fstream> // TEMP
#include "ops/elementwise/cuda_source.h" // TEMP

#include "graph/passes.h"
#include "ops/codegen/ahead.h"
#include "ops/kernel/op_of.h"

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
  if (const char* d = std::getenv("DUMP")) { int i = 0; for (auto& n : graph.nodes) if (auto* op = settings_of<Elementwise>(n)) { auto s = rewriting.signature_of(n); auto k = generate_kernel(op->expression, op->walks(s), s.aligned, 132); std::ofstream(std::string(d) + "/" + std::to_string(100 + i++) + ".cu") << "// " << n.label.name << " blocks " << k.tiling.blocks << "\n" << k.source; } } // TEMP
  if constexpr (kCudaBuilt) {
    if (rewriting.device().id().kind == DeviceKind::cuda) compile_ahead(graph, rewriting);
  }
  return graph;
}

}  // namespace reprise::ops
