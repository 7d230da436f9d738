#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "device/index_fault.h"
#include "reprise/device.h"

namespace reprise {

/// Carries a fault of work that has already been enqueued to the host's next use of its results.
/// Any thread may call any member.
class ErrorFlag {
 public:
  /// For a collective that was given up half done, after which no value of the device can be
  /// trusted: every later `check` throws `CommunicationError` with the first such `message`.
  void abandon(std::string message);

  /// Host memory that kernels on the compute stream of `device`, this error flag's own, can write.
  [[nodiscard]] IndexFault& index_fault(const Device& device);

  /// The memory of `device` that is 1 from a kernel's report until the host throws it, and else 0.
  [[nodiscard]] float* index_fault_flag(const Device& device);

  /// Whether a fault has been reported and not thrown.
  [[nodiscard]] bool is_raised() const;

  /// Zero if no index fault has been reported, and else a number that each throw changes.
  [[nodiscard]] std::uint64_t pending_index_fault() const;

  /// Counts the index faults that have been thrown.
  [[nodiscard]] const std::atomic<std::uint64_t>& thrown() const { return throws_; }

  /// How many index faults have been thrown, if the latest went to another thread, and else zero.
  [[nodiscard]] std::uint64_t thrown_elsewhere() const;

  /// Throws `IndexOutOfRange` once for all that kernels have reported, unless a step is under way.
  /// Only then does it wait for the device, so that the rest of the same step cannot report again.
  void check();

  /// `check` for the holder of a `StepLock`, before its step has enqueued anything.
  void check_before_step();

  /// The part of `check` that is about `abandon`.
  void check_abandoned() const;

 private:
  friend class StepLock;

  void count_steps(int change);
  void throw_index_fault(int own_steps);

  std::atomic<bool> is_abandoned_ = false;
  std::mutex mutex_;
  std::string why_abandoned_;

  // Not `mutex_`: the wait that this one is held for may need `abandon` to end it.
  std::mutex fault_mutex_;
  std::atomic<IndexFault*> fault_ = nullptr;
  float* flag_ = nullptr;  // Set before `fault_`.
  std::atomic<std::uint64_t> throws_ = 0;
  std::atomic<std::thread::id> latest_thrower_;
  int steps_under_way_ = 0;
  IndexFault fault_on_cpu_;
  alignas(64) float flag_on_cpu_ = 0;
  Reservation fault_on_gpu_;
  Reservation flag_on_gpu_;
  std::weak_ptr<backend::Stream> compute_;
};

}  // namespace reprise
