#pragma once

#include <cstddef>
#include <vector>

#include "graph/plan/lifetimes.h"

namespace reprise::graph {

struct Placement {
  std::vector<std::size_t> offsets_bytes;  ///< For each buffer. Zero for one without a lifetime.
  std::size_t arena_bytes = 0;
};

/// Places temporaries in a small arena, so that two share bytes only if their lifetimes are apart.
/// `lifetimes` come in the order of their first nodes. The search for a smaller arena ends once it
/// has at most `goal_bytes`.
[[nodiscard]] Placement place_temporaries(const std::vector<Lifetime>& lifetimes,
                                          std::size_t buffer_count, std::size_t goal_bytes);

}  // namespace reprise::graph
