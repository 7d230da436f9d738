#pragma once

#include <vector>

#include "compile/rewriting.h"

namespace reprise::runtime {

/// A kernel for each node, or none on a plan-only device. Each workspace becomes a temporary of the
/// graph, so that it is planned and verified too.
[[nodiscard]] std::vector<Kernel> pick_kernels(graph::Graph& graph, const Rewriting& rewriting);

}  // namespace reprise::runtime
