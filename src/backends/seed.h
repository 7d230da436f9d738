#pragma once

#include <cstdint>
#include <mutex>

namespace reprise {

/// A device's latest seed. Its streams share it, and they may outlive the device.
class Seed {
 public:
  struct Setting {
    std::uint64_t value = 0;
    /// Counts from 1, so that setting the same value again is seen as a change.
    std::uint64_t number = 1;
  };

  explicit Seed(std::uint64_t value) : setting_{.value = value} {}

  [[nodiscard]] Setting get() const {
    const std::scoped_lock lock(mutex_);
    return setting_;
  }

  void set(std::uint64_t value) {
    const std::scoped_lock lock(mutex_);
    setting_ = {.value = value, .number = setting_.number + 1};
  }

 private:
  mutable std::mutex mutex_;
  Setting setting_;
};

}  // namespace reprise
