#pragma once

#include <memory>

namespace reprise::runtime {

/// Whether `pointer` is the only owner of its object. If so, all that earlier owners did with it,
/// on any thread, happened before this call.
template <class T>
[[nodiscard]] bool is_sole_owner(const std::shared_ptr<T>& pointer) noexcept {
  if (pointer.use_count() != 1) return false;
  // Reading the count orders nothing, but the end of an owner does.
  std::shared_ptr<T>(pointer).reset();
  return true;
}

}  // namespace reprise::runtime
