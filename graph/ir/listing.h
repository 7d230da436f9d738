#pragma once

// A step between two passes, for people to read. Each op is a line, with its name and source.

#include <string>

#include "graph/ir/value_graph.h"

namespace reprise::ir {

[[nodiscard]] std::string to_text(const Graph& graph);

/// A temporary is listed as "b3", and an external buffer as "e3".
[[nodiscard]] std::string to_text(const graph::Graph& nodes);

}  // namespace reprise::ir
