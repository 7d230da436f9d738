#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "device/backend.h"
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

/// Memory for one measurement.
class Loan {
 public:
  /// Throws `OutOfMemory` sooner than take more than half of what is free.
  Loan(const memory::Source& source, std::size_t bytes);
  ~Loan();
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  Loan(Loan&&) = delete;
  Loan& operator=(Loan&&) = delete;

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }

 private:
  Allocator* allocator_;
  std::span<std::byte> bytes_;
};

/// The least time that `work` takes on `stream` in a few tries.
[[nodiscard]] Microseconds best_time(backend::Stream& stream, const std::function<void()>& work);

/// Normal draws. Arithmetic on zeros draws less power, and so runs at a higher clock.
[[nodiscard]] std::vector<float> random_operands(std::size_t count);

[[nodiscard]] inline double per_second(double amount, Microseconds time) {
  return 1e6 * amount / time.count();
}

}  // namespace reprise
