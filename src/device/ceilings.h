#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "memory/heap.h"
#include "reprise/profile.h"

namespace reprise {

class DeviceState;

/// Measures the most that one device can do, each figure once. Any thread may use it.
class CeilingMeter {
 public:
  /// The meter of `device`, whose memory comes straight from the hardware and passes no pool.
  [[nodiscard]] static CeilingMeter& of(DeviceState& device);

  explicit CeilingMeter(memory::Source memory);

  /// The bandwidth, and the rate of each of `arithmetics`. What cannot be measured now is left out,
  /// with the reason in `notes`. To measure, it waits for the compute stream and holds it.
  [[nodiscard]] Ceilings get(DeviceState& device, const std::set<std::string>& arithmetics,
                             std::vector<std::string>& notes);

 private:
  memory::Source memory_;
  std::mutex mutex_;
  std::map<std::string, double> rates_;
};

}  // namespace reprise
