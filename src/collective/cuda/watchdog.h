#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <thread>

#include "backends/backend.h"
#include "reprise/device.h"

namespace reprise::collective {

/// Notices a collective that stays on the GPU for too long. The host cannot: it may be waiting for
/// that very stream, or be many steps ahead.
class Watchdog {
 public:
  /// Called again and again on the watchdog's thread, with whether the limit has passed, until it
  /// returns false. It must not throw.
  using Round = std::function<bool(bool is_stuck)>;

  Watchdog(const Device& device, std::chrono::milliseconds timeout, Round round);

  /// Goes before and after each collective, which do not overlap. It can be captured.
  void mark(backend::Stream& stream) const;

 private:
  Reservation marks_;  // Their count in pinned memory, which is odd while a collective runs.
  std::jthread thread_;
};

/// Adds one to `count` on the GPU.
void count_mark(backend::Stream& stream, std::uint64_t* count);

}  // namespace reprise::collective
