#pragma once

// Rewrites of a graph that keep its effect on external buffers. Buffers keep their ids.

#include "graph/graph.h"

namespace reprise::graph {

/// Drops each node whose writes reach no external buffer and no later live node. A node that is not
/// capturable, or that declares no write, exists for its side effects and stays.
[[nodiscard]] Graph remove_dead_nodes(Graph graph);

/// Merges a node with the only user of its only output, where `Operation::followed_by` allows it.
[[nodiscard]] Graph fuse_epilogues(Graph graph);

/// Adds "#2", "#3" and so on to repeated names, so that a name identifies a node.
[[nodiscard]] Graph make_names_unique(Graph graph);

}  // namespace reprise::graph
