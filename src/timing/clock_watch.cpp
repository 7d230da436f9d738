#include "timing/clock_watch.h"

#include <fmt/format.h>

#include <algorithm>

#include "backends/cuda/nvml.h"
#include "base/build.h"

namespace reprise::runtime {
namespace {

// A reading is several calls into the driver, which can take longer than a small step.
constexpr std::chrono::milliseconds kLeastInterval{100};

}  // namespace

ClockWatch::ClockWatch([[maybe_unused]] DeviceId device) {
  if constexpr (kCudaBuilt) {
    if (device.kind == DeviceKind::cuda) reader_ = cuda::clock_reader(device.index);
  }
}

void ClockWatch::read(Time now) {
  if (!reader_ || (last_read_ && now - *last_read_ < kLeastInterval)) return;
  last_read_ = now;
  const std::optional<backend::ClockReading> reading = reader_();
  if (!reading) return;
  ++count_;
  processor_.add(reading->processor_mhz);
  memory_.add(reading->memory_mhz);
  most_processor_mhz_ = reading->most_processor_mhz;
  for (const std::string_view cause : reading->throttled_by) ++throttled_[cause];
}

std::vector<std::string> ClockWatch::notes() const {
  if (count_ == 0) return {};
  std::vector<std::string> notes{
      fmt::format("The GPU's clock was {} of at most {} MHz, and its memory's {} MHz.",
                  processor_.text(), most_processor_mhz_, memory_.text())};
  for (const auto& [cause, count] : throttled_) {
    notes.push_back(
        fmt::format("The GPU was throttled by {} in {} of {} readings.", cause, count, count_));
  }
  return notes;
}

void ClockWatch::Range::add(unsigned mhz) {
  least = std::min(least, mhz);
  most = std::max(most, mhz);
}

std::string ClockWatch::Range::text() const {
  return least == most ? fmt::to_string(most) : fmt::format("{} to {}", least, most);
}

}  // namespace reprise::runtime
