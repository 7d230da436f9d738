#pragma once

#include "graph/ir/value_graph.h"

namespace reprise::ir {

/// Throws `InternalError`, naming the op, unless each view lies within its value and each op comes
/// after the producers of what it reads and replaces.
void verify(const Graph& graph);

}  // namespace reprise::ir
