#include "profile/statistics.h"

#include <algorithm>
#include <cmath>

namespace reprise::profile {
namespace {

Microseconds quantile(const std::vector<float>& sorted, double share) {
  const double place = share * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<std::size_t>(place);
  const std::size_t above = std::min(below + 1, sorted.size() - 1);
  return Microseconds(
      std::lerp(double{sorted[below]}, double{sorted[above]}, place - static_cast<double>(below)));
}

}  // namespace

Timing summarize(std::vector<float> readings_us, std::size_t calls) {
  if (readings_us.empty()) return {};
  std::ranges::sort(readings_us);
  return {.calls = calls,
          .median = quantile(readings_us, 0.5),
          .p95 = quantile(readings_us, 0.95),
          .spread = quantile(readings_us, 0.75) - quantile(readings_us, 0.25)};
}

}  // namespace reprise::profile
