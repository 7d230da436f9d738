#pragma once

#include "graph/plan/plan.h"

namespace reprise::graph {

/// Proves that every order which `plan` allows has the effect of program order, or throws
/// `InternalError` naming the nodes and buffers at fault. It shares no logic with the planner, and
/// trusts nothing in `plan`.
void verify(const Plan& plan);

}  // namespace reprise::graph
