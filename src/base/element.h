#pragma once

// Single elements, for host code and for kernels that nvcc compiles.

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "reprise/dtype.h"

#ifdef __CUDACC__
#define REPRISE_HOST_DEVICE __host__ __device__
#else
#define REPRISE_HOST_DEVICE
#endif

namespace reprise {

constexpr bool is_floating(DType dtype) {
  return dtype == DType::float32 || dtype == DType::bfloat16 || dtype == DType::float16;
}

/// `std::bit_cast`, which device code lacks.
template <class To, class From>
REPRISE_HOST_DEVICE To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to{};
  std::memcpy(&to, &from, sizeof to);
  return to;
}

REPRISE_HOST_DEVICE inline float to_float(float value) {
  return value;
}

REPRISE_HOST_DEVICE inline float to_float(BFloat16 value) {
  return same_bits<float>(std::uint32_t{value.bits} << 16U);
}

REPRISE_HOST_DEVICE inline float to_float(Float16 value) {
#ifdef __CUDA_ARCH__
  float result = 0;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
  return result;
#else
  const std::uint32_t sign = (value.bits & 0x8000U) << 16U;
  const std::uint32_t rest = value.bits & 0x7fffU;
  // The exponent's bias grows from 15 to 127, and its largest value stays the largest.
  const std::uint32_t normal = (rest << 13U) + ((rest >= 0x7c00U ? 224U : 112U) << 23U);
  const auto subnormal = same_bits<std::uint32_t>(static_cast<float>(rest) * 0x1p-24F);
  return same_bits<float>(sign | (rest < 0x400U ? subnormal : normal));
#endif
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
#ifdef __CUDA_ARCH__
  BFloat16 result;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
  return result;
#else
  const auto bits = same_bits<std::uint32_t>(value);
  // Rounding would carry a NaN whose payload is all in the lower half into an infinity.
  const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
  const std::uint32_t rounded = is_nan ? 0x7fc00000U : bits + 0x7fffU + ((bits >> 16U) & 1U);
  return {static_cast<std::uint16_t>(rounded >> 16U)};
#endif
}

template <>
REPRISE_HOST_DEVICE inline Float16 from_float<Float16>(float value) {
#ifdef __CUDA_ARCH__
  Float16 result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
  return result;
#else
  const auto bits = same_bits<std::uint32_t>(value);
  const std::uint32_t rest = bits & 0x7fffffffU;
  std::uint32_t half = (rest - (112U << 23U) + 0xfffU + ((rest >> 13U) & 1U)) >> 13U;
  // Below 2^-14. A float32 beside 0.5 has steps of 2^-24, so the addition does the rounding.
  if (rest < 0x38800000U) half = same_bits<std::uint32_t>(same_bits<float>(rest) + 0.5F) & 0x7ffU;
  if (rest >= 0x47800000U) half = rest > 0x7f800000U ? 0x7e00U : 0x7c00U;
  return {static_cast<std::uint16_t>(((bits >> 16U) & 0x8000U) | half)};
#endif
}

/// Throws `InternalError`: an op has let a dtype through to a kernel that has no code for it.
[[noreturn]] void refuse_dtype(DType dtype);

/// Calls `function` with a value of the element type of `dtype`, which is floating. Like every
/// switch over dtypes it has no default, so that the compiler finds it when one is added.
template <class Function>
decltype(auto) with_floating_type(DType dtype, const Function& function) {
  switch (dtype) {
    case DType::float32:
      return function(float{});
    case DType::bfloat16:
      return function(BFloat16{});
    case DType::float16:
      return function(Float16{});
    case DType::int32:
    case DType::int64:
    case DType::uint8:
    case DType::boolean:
      break;
  }
  refuse_dtype(dtype);
}

/// Likewise for any dtype. A boolean is a byte that holds 0 or 1.
template <class Function>
decltype(auto) with_element_type(DType dtype, const Function& function) {
  switch (dtype) {
    case DType::int32:
      return function(std::int32_t{});
    case DType::int64:
      return function(std::int64_t{});
    case DType::uint8:
    case DType::boolean:
      return function(std::uint8_t{});
    case DType::float32:
    case DType::bfloat16:
    case DType::float16:
      break;
  }
  return with_floating_type(dtype, function);
}

/// What goes with a floating `dtype`, such as a library's name for it.
template <class T>
[[nodiscard]] T for_floating_type(DType dtype, T of_float32, T of_bfloat16, T of_float16) {
  return with_floating_type(dtype, [&]<class Element>(Element) {
    const T of_narrow = std::is_same_v<Element, BFloat16> ? of_bfloat16 : of_float16;
    return std::is_same_v<Element, float> ? of_float32 : of_narrow;
  });
}

}  // namespace reprise
