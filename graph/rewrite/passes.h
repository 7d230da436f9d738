#pragma once

// The rewrites of a value graph that need to know no op.

#include "graph/ir/value_graph.h"

namespace reprise::ir {

/// Erases each op whose outputs reach neither the world outside nor an op with side effects.
void remove_dead_ops(Graph& graph);

/// Gives the users of an op that repeats an earlier one the outputs of that one. It spares an op
/// of a `Recomputation` that repeats one outside it.
void share_values(Graph& graph);

}  // namespace reprise::ir
