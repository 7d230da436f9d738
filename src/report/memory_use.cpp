#include "report/memory_use.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

namespace reprise::report {

// Both functions add up changes, where a fall is unsigned and wraps round to the right sum.

MemoryUse memory_use_of(const Profile& profile) {
  const std::vector<BufferProfile>& buffers = profile.memory.temporaries;
  MemoryUse use{.live_bytes = std::vector<std::size_t>(profile.nodes.size() + 1)};
  for (const BufferProfile& buffer : buffers) {
    use.live_bytes[buffer.first_node] += buffer.bytes;
    use.live_bytes[buffer.last_node + 1] -= buffer.bytes;
    use.total_bytes += buffer.bytes;
  }
  std::partial_sum(use.live_bytes.begin(), use.live_bytes.end(), use.live_bytes.begin());
  const auto peak = std::ranges::max_element(use.live_bytes);
  use.peak_bytes = *peak;
  use.peak_node = static_cast<std::size_t>(peak - use.live_bytes.begin());
  use.live_bytes.pop_back();
  use.saved_bytes = use.total_bytes - std::min(use.total_bytes, profile.memory.arena_bytes);

  for (std::size_t index = 0; index < buffers.size(); ++index) {
    if (buffers[index].first_node <= use.peak_node && use.peak_node <= buffers[index].last_node) {
      use.live_at_peak.push_back(index);
    }
  }
  std::ranges::sort(use.live_at_peak, [&](std::size_t left, std::size_t right) {
    return std::pair(buffers[right].bytes, left) < std::pair(buffers[left].bytes, right);
  });
  return use;
}

std::vector<MemoryLevel> memory_over_time(const Profile& profile, const Timeline& timeline) {
  std::map<Microseconds, std::size_t> changes;
  for (const BufferProfile& buffer : profile.memory.temporaries) {
    const Interval& first = timeline.intervals[buffer.first_node];
    changes[first.start] += buffer.bytes;
    changes[std::max(first.end, timeline.intervals[buffer.last_node].end)] -= buffer.bytes;
  }
  std::vector<MemoryLevel> levels;
  std::size_t live_bytes = 0;
  for (const auto& [time, change] : changes) {
    live_bytes += change;
    if (change != 0) levels.push_back({.from = time, .live_bytes = live_bytes});
  }
  return levels;
}

}  // namespace reprise::report
