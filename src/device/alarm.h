#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "device/index_fault.h"
#include "reprise/device.h"

namespace reprise {

/// Carries a fault of work that has already been enqueued to the host's next use of its results.
/// Any thread may call any member.
class Alarm {
 public:
  /// For a collective that was given up half done, after which no value of the device can be
  /// trusted: every later `check` throws `CommunicationError` with the first such `message`.
  void abandon(std::string message);

  /// Host memory that kernels on the compute stream of `device`, this alarm's own, can write.
  [[nodiscard]] IndexFault& index_fault(const Device& device);

  /// Whether `check` would throw.
  [[nodiscard]] bool is_raised() const;

  /// Throws `IndexOutOfRange` once for all that kernels have reported. Only then does it wait for
  /// the device, so that the rest of the same step cannot report again.
  void check();

 private:
  [[nodiscard]] bool has_index_fault() const;

  std::atomic<bool> is_abandoned_ = false;
  std::mutex mutex_;
  std::string why_abandoned_;

  // Not `mutex_`: the wait that this one is held for may need `abandon` to end it.
  std::mutex fault_mutex_;
  std::atomic<IndexFault*> fault_ = nullptr;
  IndexFault fault_on_cpu_;
  Reservation fault_on_gpu_;
  std::weak_ptr<backend::Stream> compute_;
};

}  // namespace reprise
