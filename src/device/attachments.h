#pragma once

#include <memory>
#include <mutex>
#include <typeindex>
#include <unordered_map>

namespace reprise {

/// What the layers above keep for each device, such as a cache of kernels: at most one object of
/// each type. An attachment must not hold a `Device` or a `Tensor`, which would keep its owner
/// alive.
class Attachments {
 public:
  /// The `T` of this device, made from `arguments` at the first call. Any thread may call this, so
  /// `T` guards its own state.
  template <class T, class... Arguments>
  T& get(const Arguments&... arguments) {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<void>& slot = objects_[typeid(T)];
    if (!slot) slot = std::make_shared<T>(arguments...);
    return *static_cast<T*>(slot.get());
  }

 private:
  std::recursive_mutex mutex_;
  std::unordered_map<std::type_index, std::shared_ptr<void>> objects_;
};

}  // namespace reprise
