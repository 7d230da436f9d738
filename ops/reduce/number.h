#pragma once

// Elements of any dtype as numbers to compute with, on both backends.

#include <cstdint>
#include <type_traits>

#include "base/element.h"

namespace reprise::ops {

/// A float for a floating element, and an int64 for any other.
template <class T>
REPRISE_HOST_DEVICE auto to_number(T element) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::int64_t>(element);
  } else {
    return to_float(element);
  }
}

template <class T>
using NumberOf = decltype(to_number(T{}));

/// An output whose dtype is looked at on each store, which saves a kernel for each pair of dtypes.
struct Destination {
  void* address = nullptr;
  DType dtype = DType::float32;

  /// For a floating dtype.
  REPRISE_HOST_DEVICE void store(std::int64_t offset, float value) const {
    if (dtype == DType::bfloat16) {
      static_cast<BFloat16*>(address)[offset] = from_float<BFloat16>(value);
    } else if (dtype == DType::float16) {
      static_cast<Float16*>(address)[offset] = from_float<Float16>(value);
    } else {
      static_cast<float*>(address)[offset] = value;
    }
  }

  /// For any other dtype.
  REPRISE_HOST_DEVICE void store(std::int64_t offset, std::int64_t value) const {
    if (dtype == DType::int64) {
      static_cast<std::int64_t*>(address)[offset] = value;
    } else if (dtype == DType::int32) {
      static_cast<std::int32_t*>(address)[offset] = static_cast<std::int32_t>(value);
    } else {
      static_cast<std::uint8_t*>(address)[offset] = static_cast<std::uint8_t>(value);
    }
  }
};

/// Calls `function` with a value of the element type of `dtype`, which is floating or int64.
template <class Function>
decltype(auto) with_floating_or_int64(DType dtype, const Function& function) {
  return dtype == DType::int64 ? function(std::int64_t{}) : with_floating_type(dtype, function);
}

}  // namespace reprise::ops
