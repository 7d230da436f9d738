#pragma once

// Keeps a step whole for other threads. Both locks are of a compute stream's `launch_mutex`.

#include <mutex>
#include <span>
#include <vector>

#include "reprise/device.h"

namespace reprise {

/// Held while one step is enqueued: a program's, or an optimizer's eager one. Meanwhile no bad
/// index is thrown, except by `ErrorFlag::check_before_step`.
class StepLock {
 public:
  /// `device` outlives it.
  explicit StepLock(const Device& device);
  ~StepLock();
  StepLock(const StepLock&) = delete;
  StepLock& operator=(const StepLock&) = delete;
  StepLock(StepLock&&) = delete;
  StepLock& operator=(StepLock&&) = delete;

 private:
  DeviceState* device_;
  std::unique_lock<std::recursive_mutex> lock_;
};

/// While it lives, no other thread starts a step or an op on `devices`, which outlive it.
class StepPause {
 public:
  explicit StepPause(std::span<const Device> devices);

  /// Lets them go on.
  void end() { locks_.clear(); }

 private:
  std::vector<std::unique_lock<std::recursive_mutex>> locks_;
};

}  // namespace reprise
