#pragma once

#include <vector>

#include "compile/dump.h"
#include "compile/rewriting.h"
#include "graph/plan/plan.h"

namespace reprise::runtime {

struct PlannedGraph {
  graph::Plan plan;
  std::vector<Kernel> kernels;  ///< For each node, except on a plan-only device.
};

/// Rewrites a recorded graph, picks its kernels and plans it, within the memory budget if there is
/// one. Throws `OutOfMemory` if it finds no plan that is small enough.
[[nodiscard]] PlannedGraph plan_graph(graph::Graph graph, const Rewriting& rewriting, Dump& dump);

[[nodiscard]] graph::PlanOptions plan_options(const Rewriting& rewriting);

}  // namespace reprise::runtime
