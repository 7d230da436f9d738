#pragma once

// Single elements, for host code and for kernels that nvcc compiles.

#include <cstdint>
#include <cstring>

#include "reprise/dtype.h"

#ifdef __CUDACC__
#define REPRISE_HOST_DEVICE __host__ __device__
#else
#define REPRISE_HOST_DEVICE
#endif

namespace reprise {

constexpr bool is_floating(DType dtype) {
  return dtype == DType::float32 || dtype == DType::bfloat16;
}

REPRISE_HOST_DEVICE inline float to_float(float value) {
  return value;
}

REPRISE_HOST_DEVICE inline float to_float(BFloat16 value) {
  const std::uint32_t bits = std::uint32_t{value.bits} << 16U;
  float result = 0;
  std::memcpy(&result, &bits, sizeof result);
  return result;
}

/// Rounds to the nearest value of a floating element type, and ties to even.
template <class T>
REPRISE_HOST_DEVICE T from_float(float value);

template <>
REPRISE_HOST_DEVICE inline float from_float<float>(float value) {
  return value;
}

template <>
REPRISE_HOST_DEVICE inline BFloat16 from_float<BFloat16>(float value) {
  std::uint32_t bits = 0;
  std::memcpy(&bits, &value, sizeof bits);
  // Rounding would carry a NaN whose payload is all in the lower half into an infinity.
  const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
  const std::uint32_t rounded = is_nan ? 0x7fc00000U : bits + 0x7fffU + ((bits >> 16U) & 1U);
  return {static_cast<std::uint16_t>(rounded >> 16U)};
}

/// Calls `function` with a value of the element type of `dtype`, which is floating.
template <class Function>
decltype(auto) with_floating_type(DType dtype, const Function& function) {
  return dtype == DType::bfloat16 ? function(BFloat16{}) : function(float{});
}

}  // namespace reprise
