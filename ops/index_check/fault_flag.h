#pragma once

// The device's own view of a bad index. Every kernel that meets one sets the flag, updates read it,
// and the host clears it when it throws the error. In a plan, `order_index_checks` puts its readers
// in order with the kernels that set it.

#include <optional>

#include "graph/ir/value_graph.h"

namespace reprise::ops {

/// The buffer of `bad_index_flag`, if a node of `graph` reads it.
[[nodiscard]] std::optional<graph::BufferId> fault_flag_in(const graph::Graph& graph);

[[nodiscard]] bool is_fault_flag(const ir::Value& value);

}  // namespace reprise::ops
