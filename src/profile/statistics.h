#pragma once

#include <cstddef>
#include <vector>

#include "reprise/profile.h"

namespace reprise::profile {

/// The statistics of `readings_us`, a sample of `calls` readings. A percentile
/// between two readings is interpolated linearly.
[[nodiscard]] Timing summarize(std::vector<float> readings_us, std::size_t calls);

}  // namespace reprise::profile
