#pragma once

#include <memory>

#include "graph/ir/value_graph.h"

namespace reprise::ir {

/// Gives each value a buffer, which all its versions share. Where a pass has made an op read a
/// version that is gone by then, a node of `copy`, which copies bytes, keeps that version. The
/// nodes' costs are left at zero.
[[nodiscard]] graph::Graph to_nodes(Graph values,
                                    const std::shared_ptr<const graph::Operation>& copy);

}  // namespace reprise::ir
