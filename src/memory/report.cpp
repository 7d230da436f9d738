#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "base/text.h"
#include "reprise/memory.h"

namespace reprise {

std::string_view to_string(Space space) noexcept {
  switch (space) {
    case Space::device:
      return "device";
    case Space::temporary:
      return "temporary";
    case Space::unified:
      return "unified";
    case Space::pinned:
      return "pinned";
  }
  return "unknown";
}

TagUsage MemoryReport::usage(std::string_view tag, Space space) const {
  const auto row = std::ranges::find_if(
      tags, [&](const TagUsage& usage) { return usage.space == space && usage.tag == tag; });
  return row != tags.end() ? *row : TagUsage{.tag = std::string(tag), .space = space};
}

std::string MemoryReport::table() const {
  std::vector<std::vector<std::string>> rows{{"tag", "space", "live", "peak", "blocks", "ever"}};
  for (const TagUsage& row : tags) {
    rows.push_back({row.tag, std::string(to_string(row.space)), readable_bytes(row.live_bytes),
                    readable_bytes(row.peak_bytes), std::to_string(row.live_count),
                    std::to_string(row.total_count)});
  }
  std::string text = format_table("<<>>>>", std::move(rows));
  text += fmt::format("pool: {} in use (peak {}), {} held (peak {})\n", readable_bytes(live_bytes),
                      readable_bytes(live_peak_bytes), readable_bytes(pool_bytes),
                      readable_bytes(pool_peak_bytes));
  if (scratch_bytes > 0 || overflow_count > 0) {
    text +=
        fmt::format("scratch: {} left of {}, {} overflowed\n", readable_bytes(scratch_left_bytes),
                    readable_bytes(scratch_bytes), overflow_count);
  }
  return text + fmt::format("hardware: {} free of {}\n", readable_bytes(free_bytes),
                            readable_bytes(total_bytes));
}

}  // namespace reprise
