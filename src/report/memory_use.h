#pragma once

#include <cstddef>
#include <vector>

#include "report/timeline.h"
#include "reprise/profile.h"

namespace reprise::report {

/// Where the arena goes. A temporary is live from its first node to its last, both included.
struct MemoryUse {
  std::vector<std::size_t> live_bytes;  ///< At each node, in program order.
  std::size_t peak_bytes = 0;
  std::size_t peak_node = 0;  ///< The index of the first node that reaches the peak.
  /// Indices in `MemoryProfile::temporaries`, from the largest.
  std::vector<std::size_t> live_at_peak;
  std::size_t total_bytes = 0;  ///< Of all temporaries: the arena that no reuse would need.
  std::size_t saved_bytes = 0;  ///< By reuse: that total less the arena.
};

[[nodiscard]] MemoryUse memory_use_of(const Profile& profile);

struct MemoryLevel {
  Microseconds from{};
  std::size_t live_bytes = 0;
};

/// The live bytes of the typical step, at each time that they change. Lanes that overlap can hold
/// more than the peak of program order.
[[nodiscard]] std::vector<MemoryLevel> memory_over_time(const Profile& profile,
                                                        const Timeline& timeline);

}  // namespace reprise::report
