#pragma once

// A node of a graph as the op that it runs.

#include "graph/ir/graph.h"
#include "tensor/op.h"

namespace reprise::runtime {

/// The op of a node that the runtime recorded.
[[nodiscard]] const Op& op_of(const graph::Node& node);

/// The layouts of its operands, and the defaults of all else.
[[nodiscard]] Signature layouts_of(const graph::Node& node);

/// The least work of `node`, from its op and its operands.
[[nodiscard]] graph::Cost cost_of(const graph::Node& node);

}  // namespace reprise::runtime
