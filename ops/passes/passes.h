#pragma once

// The passes that know concrete ops. reprise/passes.h says what each is for. Like those of
// graph/rewrite/passes.h, they keep a graph's effect on external buffers, and buffers keep their
// ids.

#include "compile/rewriting.h"
#include "graph/ir/graph.h"

namespace reprise::ops {

using runtime::Rewriting;

[[nodiscard]] graph::Graph share_values(graph::Graph graph);
[[nodiscard]] graph::Graph merge_products(graph::Graph graph);
[[nodiscard]] graph::Graph fuse_loss(graph::Graph graph);
[[nodiscard]] graph::Graph elide_copies(graph::Graph graph, const Rewriting& rewriting);
[[nodiscard]] graph::Graph fuse_elementwise(graph::Graph graph, const Rewriting& rewriting);
[[nodiscard]] graph::Graph recompute_cheap(graph::Graph graph, const Rewriting& rewriting);

/// Orders the readers of `fault_flag` with the nodes that check indices, whose ops it hides from
/// later passes. It cannot be switched off, and comes before any pass that moves an update.
[[nodiscard]] graph::Graph order_index_checks(graph::Graph graph, const Rewriting& rewriting);

/// Drops the nodes whose operation a pass has taken away.
void erase_emptied(graph::Graph& graph);

}  // namespace reprise::ops
