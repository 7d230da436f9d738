#include "device/step_lock.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

#include "backends/forks.h"
#include "device/device_state.h"
#include "device/error_flag.h"
#include "reprise/error.h"

namespace reprise {
namespace {

using Clock = std::chrono::steady_clock;
using Lock = std::unique_lock<std::recursive_mutex>;

constexpr std::chrono::microseconds kNap{100};
constexpr int kMostNaps = 20;
constexpr std::chrono::milliseconds kFirstPatience{20};

// A mutex is not fair, so a loop of steps would keep a pause out for good if it did not look here.
struct WaitingPauses {
  std::atomic<int> count = 0;
};

std::atomic<int>& waiting_pauses(const Device& device) {
  return device.impl().attachments().get<WaitingPauses>().count;
}

// The result owns nothing if the deadline passes.
Lock lock_until(const Device& device, Clock::time_point deadline) {
  Lock lock(device.compute_stream().impl()->launch_mutex(), std::defer_lock);
  if (is_claimed_by_parent(device.id().kind) && !lock.try_lock()) {
    throw DeviceUnavailable(
        "this process was forked while another thread was in the middle of a step, so its tensors "
        "hold no one step's state: fork between steps");
  }
  if (lock.owns_lock()) return lock;
  std::atomic<int>& waiting = waiting_pauses(device);
  ++waiting;
  if (deadline == Clock::time_point::max()) {
    lock.lock();
  } else {
    while (!lock.try_lock() && Clock::now() < deadline) std::this_thread::sleep_for(kNap);
  }
  --waiting;
  return lock;
}

}  // namespace

StepLock::StepLock(const Device& device) : device_(&device.impl()) {
  // Only for a while: inside a closure, this thread has the very mutex that the pause waits for.
  const std::atomic<int>& waiting = waiting_pauses(device);
  for (int naps = 0; waiting > 0 && naps < kMostNaps; ++naps) std::this_thread::sleep_for(kNap);
  lock_ = Lock(device.compute_stream().impl()->launch_mutex());
  device_->error_flag().count_steps(1);
}

StepLock::~StepLock() {
  device_->error_flag().count_steps(-1);
}

// A closure on one device may use any other, so no order of locking is safe. Only the first lock is
// waited for without limit, and all are given up if another does not come.
StepPause::StepPause(std::span<const Device> devices) {
  std::vector<Device> order(devices.begin(), devices.end());
  for (Clock::duration patience = kFirstPatience; locks_.size() < order.size();) {
    const auto next = order.begin() + std::ssize(locks_);
    Lock lock =
        lock_until(*next, locks_.empty() ? Clock::time_point::max() : Clock::now() + patience);
    if (lock.owns_lock()) {
      locks_.push_back(std::move(lock));
      continue;
    }
    locks_.clear();
    std::iter_swap(order.begin(), next);
    patience *= 2;
  }
}

}  // namespace reprise
