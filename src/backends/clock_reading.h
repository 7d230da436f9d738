#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

namespace reprise::backend {

/// A GPU's clocks at one moment.
struct ClockReading {
  unsigned processor_mhz = 0;
  unsigned most_processor_mhz = 0;
  unsigned memory_mhz = 0;
  /// What holds the clocks down, each as "its power limit". The texts are static.
  std::vector<std::string_view> throttled_by;
};

/// Gives nothing where the driver does not answer.
using ClockReader = std::function<std::optional<ClockReading>()>;

}  // namespace reprise::backend
