#pragma once

// Rewrites of a graph that keep its effect on external buffers. Buffers keep their ids.

#include <cstddef>
#include <optional>

#include "graph/ir/graph.h"
#include "graph/ir/target.h"

namespace reprise::graph {

/// Drops each node whose writes reach no external buffer and no later live node. A node that is not
/// capturable, or that declares no write, exists for its side effects and stays.
[[nodiscard]] Graph remove_dead_nodes(Graph graph);

/// Moves each node that needs no memory of the arena, such as a weight's update, up to the last
/// node that it waits for. It then runs beside the later ones, and frees its operands sooner.
/// Nodes that make the operands of a collective move likewise, so that it can start early.
[[nodiscard]] Graph hoist_updates(Graph graph);

/// Gives a large result the buffer of an operand that nothing reads later, where
/// `Operation::may_overwrite` allows it.
[[nodiscard]] Graph work_in_place(Graph graph);

/// Repeats nodes so that their results need not be kept, until about `limit_bytes` of temporaries
/// are live at most. There is no result if it finds no way.
[[nodiscard]] std::optional<Graph> rematerialize(const Graph& graph, std::size_t limit_bytes,
                                                 const Target& target);

/// Adds "#2", "#3" and so on to repeated names, so that a name identifies a node.
[[nodiscard]] Graph make_names_unique(Graph graph);

}  // namespace reprise::graph
