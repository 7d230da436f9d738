#pragma once

#include <cstddef>
#include <vector>

#include "graph/lifetimes.h"

namespace reprise::graph {

struct Placement {
  std::vector<std::size_t> offsets_bytes;  ///< For each buffer. Zero for one without a lifetime.
  std::size_t arena_bytes = 0;
};

/// Places temporaries in a small arena, so that two share bytes only if their lifetimes are apart.
/// `lifetimes` come in the order of their first nodes.
[[nodiscard]] Placement place_temporaries(std::vector<Lifetime> lifetimes,
                                          std::size_t buffer_count);

}  // namespace reprise::graph
