#pragma once

#include <string>

#include "graph/plan/plan.h"

namespace reprise::graph {

/// A summary line, a table of nodes and a table of the buffers in use.
[[nodiscard]] std::string to_text(const Plan& plan);

/// The nodes and the waits between them, in Graphviz's DOT language.
[[nodiscard]] std::string to_dot(const Plan& plan);

}  // namespace reprise::graph
