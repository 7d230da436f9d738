#pragma once

// A host that lends the memory of a step can take some back only between two launches. So a step
// is cut into stages, and its temporaries lie in blocks that each last from one stage to another.

#include <cstddef>
#include <span>
#include <vector>

#include "graph/ir/graph.h"

namespace reprise::graph {

struct Stage {
  /// Its nodes in the whole step, from `first` up to, but without, `end`.
  NodeId first = 0;
  NodeId end = 0;
  /// How many pauses come before it.
  std::size_t part = 0;
  /// Its temporaries are those that no other stage uses.
  Graph graph;
  /// For each buffer of `graph`, that of the whole step. Blocks are numbered after those.
  std::vector<BufferId> origins;
  /// What its own temporaries may take without raising the step's peak.
  std::size_t room_bytes = 0;
};

struct Stages {
  std::vector<Stage> stages;
  std::vector<std::size_t> block_bytes;
};

/// Cuts `graph` at its `pauses`, which are nodes in order and are left out. If it `frees_early`, it
/// also cuts wherever that lowers the peak by much. The host makes each of `results` just before
/// its first stage.
[[nodiscard]] Stages cut_into_stages(Graph graph, std::span<const NodeId> pauses,
                                     std::span<const BufferId> results, bool frees_early);

}  // namespace reprise::graph
