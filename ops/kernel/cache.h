#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "device/device_state.h"

namespace reprise::ops {

/// What is slow to prepare, kept for each device. Any thread may use it.
template <class Key, class Value>
class Cache {
 public:
  [[nodiscard]] static Cache& of(const Device& device) {
    return device.impl().attachments().get<Cache>();
  }

  /// The value for `key`, from `make()` if there is none yet. A cache that has `capacity` values
  /// starts again, so that ever new shapes cannot fill the host's memory.
  template <class Make>
  [[nodiscard]] std::shared_ptr<const Value> get(const Key& key, std::size_t capacity,
                                                 const Make& make) {
    {
      const std::scoped_lock lock(mutex_);
      if (const auto found = values_.find(key); found != values_.end()) return found->second;
    }
    // Unlocked, since `make` may wait for a stream whose holder is about to ask this cache.
    auto value = std::make_shared<const Value>(make());
    const std::scoped_lock lock(mutex_);
    if (values_.size() >= capacity) values_.clear();
    return values_.try_emplace(key, std::move(value)).first->second;
  }

 private:
  std::mutex mutex_;
  std::map<Key, std::shared_ptr<const Value>> values_;
};

}  // namespace reprise::ops
