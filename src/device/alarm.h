#pragma once

#include <atomic>
#include <mutex>
#include <string>

namespace reprise {

/// Carries a fault of work that has already been enqueued to the host's next use of its results.
/// Any thread may call any member.
class Alarm {
 public:
  /// For a collective that was given up half done, after which no value of the device can be
  /// trusted: every later `check` throws `CommunicationError` with the first such `message`.
  void abandon(std::string message);

  /// Never waits for the device.
  void check();

 private:
  std::atomic<bool> is_abandoned_ = false;
  std::mutex mutex_;
  std::string why_abandoned_;
};

}  // namespace reprise
