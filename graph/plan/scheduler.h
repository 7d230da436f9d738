#pragma once

#include <cstdint>
#include <vector>

#include "graph/ir/dependences.h"
#include "graph/plan/plan.h"

namespace reprise::graph {

inline constexpr std::uint32_t kMostLanes = 32;

struct Schedule {
  std::vector<Slot> slots;
  std::uint32_t lane_count = 1;
  /// For each node, the last one in program order that need not wait for it; at least itself.
  std::vector<NodeId> last_concurrent;
  /// A rough guess at the step's time, good only for comparing schedules of one graph.
  double estimated_us = 0;
};

/// Gives each node a segment, one of at most `lanes` lanes, and the fewest predecessors that keep
/// both `dependences` and the order of its lane. Unless `lanes` is 1, collectives get one more
/// lane, the last, so that no other node stands behind one that waits for the other ranks.
[[nodiscard]] Schedule make_schedule(const Graph& graph, const Dependences& dependences,
                                     std::uint32_t lanes, const Target& target);

}  // namespace reprise::graph
