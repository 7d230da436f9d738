#pragma once

// The passes on nodes that know concrete ops: which ops share a kernel, what is stored, and where.
// reprise/passes.h says what each is for. They keep a graph's effect on external buffers, and
// buffers keep their ids.

#include "compile/rewriting.h"
#include "graph/ir/graph.h"

namespace reprise::ops {

using runtime::Rewriting;

[[nodiscard]] graph::Graph fuse_elementwise(graph::Graph graph, const Rewriting& rewriting);
[[nodiscard]] graph::Graph recompute_cheap(graph::Graph graph, const Rewriting& rewriting);
[[nodiscard]] graph::Graph elide_copies(graph::Graph graph, const Rewriting& rewriting);
[[nodiscard]] graph::Graph drop_activations(graph::Graph graph, const Rewriting& rewriting);
[[nodiscard]] graph::Graph carry_casts(graph::Graph graph, const Rewriting& rewriting);
[[nodiscard]] graph::Graph fuse_matmul_epilogues(graph::Graph graph, const Rewriting& rewriting);
[[nodiscard]] graph::Graph fuse_matmul_prologues(graph::Graph graph, const Rewriting& rewriting);
[[nodiscard]] graph::Graph fuse_convolution_statistics(graph::Graph graph,
                                                       const Rewriting& rewriting);
[[nodiscard]] graph::Graph pack_masks(graph::Graph graph, const Rewriting& rewriting);
[[nodiscard]] graph::Graph batch_lookups(graph::Graph graph, const Rewriting& rewriting);
[[nodiscard]] graph::Graph batch_small_ops(graph::Graph graph, const Rewriting& rewriting);

/// Orders the readers of `bad_index_flag` with the nodes that check indices, whose ops it hides
/// from later passes. It cannot be switched off, and comes before any pass that moves an update.
[[nodiscard]] graph::Graph order_index_checks(graph::Graph graph, const Rewriting& rewriting);

/// Drops the nodes whose operation a pass has taken away.
inline void erase_emptied(graph::Graph& graph) {
  std::erase_if(graph.nodes, [](const graph::Node& node) { return !node.operation; });
}

}  // namespace reprise::ops
