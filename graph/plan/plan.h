#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "graph/ir/graph.h"
#include "graph/ir/target.h"

namespace reprise::graph {

/// When and where one node runs.
struct Slot {
  /// Segments run one after another, and each is a run of consecutive nodes. A node that is not
  /// capturable has a segment to itself.
  std::uint32_t segment = 0;
  /// The nodes of one lane and segment are ordered by their predecessors.
  std::uint32_t lane = 0;
  /// The earlier nodes of its segment that it waits for. Nothing else orders a segment.
  std::vector<NodeId> predecessors;
  /// Whether it is on or near the step's longest path, in a plan that has several lanes.
  bool is_urgent = false;
};

/// A graph with its order and memory decided. The nodes stay in program order, which is one legal
/// order; any other that respects the slots gives the same result.
struct Plan {
  Graph graph;
  std::vector<Slot> slots;  ///< For each node.
  /// For each buffer, its place in the arena. Zero for one that is external or that no node uses.
  std::vector<std::size_t> offsets_bytes;
  std::uint32_t lane_count = 1;  ///< The lanes in use.
  std::size_t arena_bytes = 0;
  /// The most bytes of temporaries, each rounded up to its alignment, that are live at once in
  /// program order. No arena can be smaller.
  std::size_t live_peak_bytes = 0;
};

struct PlanOptions {
  /// How many nodes may run at once, from 1 (serial order) to 32.
  std::uint32_t lanes = 1;
  /// Overlap is given up where it would take the arena past this.
  std::optional<std::size_t> arena_limit_bytes;
  Target target = kH100;
};

/// Schedules `graph` and places its temporaries. The same graph always gives the same plan.
[[nodiscard]] Plan make_plan(Graph graph, const PlanOptions& options);

}  // namespace reprise::graph
