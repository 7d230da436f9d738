#pragma once

#include <chrono>
#include <cstddef>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "backends/clock_reading.h"
#include "reprise/device_id.h"

namespace reprise::runtime {

/// Follows a GPU's clocks through the timed steps of a run.
class ClockWatch {
 public:
  using Time = std::chrono::steady_clock::time_point;

  /// It reads nothing for the CPU, or where NVML is missing.
  explicit ClockWatch(DeviceId device);
  explicit ClockWatch(backend::ClockReader reader) : reader_(std::move(reader)) {}

  /// Takes a reading, unless the last one is recent.
  void read(Time now = std::chrono::steady_clock::now());

  /// A sentence on the clocks, and one for each cause of throttling. None without a reading.
  [[nodiscard]] std::vector<std::string> notes() const;

 private:
  struct Range {
    unsigned least = std::numeric_limits<unsigned>::max();
    unsigned most = 0;

    void add(unsigned mhz);
    [[nodiscard]] std::string text() const;
  };

  backend::ClockReader reader_;
  std::optional<Time> last_read_;
  std::size_t count_ = 0;
  Range processor_;
  Range memory_;
  unsigned most_processor_mhz_ = 0;
  std::map<std::string_view, std::size_t> throttled_;  // The count of readings for each cause.
};

}  // namespace reprise::runtime
