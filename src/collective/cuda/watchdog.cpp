#include "collective/cuda/watchdog.h"

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <utility>

namespace reprise::collective {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kInterval{50};

void watch(const std::stop_token& stop, std::atomic_ref<std::uint64_t> marks,
           std::chrono::milliseconds timeout, const Watchdog::Round& round) {
  std::mutex mutex;
  std::condition_variable_any stopped;
  std::unique_lock lock(mutex);
  std::uint64_t seen = 0;
  Clock::time_point seen_since = Clock::now();
  while (!stopped.wait_for(lock, stop, kInterval, [&] { return stop.stop_requested(); })) {
    if (const std::uint64_t count = marks; std::exchange(seen, count) != count) {
      seen_since = Clock::now();
    }
    if (!round(seen % 2 == 1 && Clock::now() - seen_since > timeout)) return;
  }
}

}  // namespace

Watchdog::Watchdog(const Device& device, std::chrono::milliseconds timeout, Round round)
    : marks_(device.reserve(sizeof(std::uint64_t), {.space = Space::pinned, .tag = "watchdog"})) {
  const std::atomic_ref marks(*static_cast<std::uint64_t*>(marks_.data()));
  marks = 0;
  thread_ = std::jthread(watch, marks, timeout, std::move(round));
}

void Watchdog::mark(backend::Stream& stream) const {
  count_mark(stream, static_cast<std::uint64_t*>(marks_.data()));
}

}  // namespace reprise::collective
