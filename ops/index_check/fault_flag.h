#pragma once

// The device's own view of a bad index. Every kernel that meets one sets the flag, updates read it,
// and the host clears it when it throws the error.

#include <optional>

#include "graph/ir/value_graph.h"
#include "reprise/device.h"

namespace reprise::ops {

/// A float32 scalar that is not zero while an index fault of `device` has not been thrown. In a
/// plan, `order_index_checks` puts its users in order with the kernels that set it.
[[nodiscard]] Tensor fault_flag(const Device& device, SourceLine where);

/// The buffer of `fault_flag`, if a node of `graph` reads it.
[[nodiscard]] std::optional<graph::BufferId> fault_flag_in(const graph::Graph& graph);

[[nodiscard]] bool is_fault_flag(const ir::Value& value);

}  // namespace reprise::ops
