#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "reprise/visibility.h"

namespace REPRISE_API reprise {

/// The type of a tensor's elements.
enum class DType : std::uint8_t { float32, bfloat16, float16, int32, int64, uint8, boolean };

/// The size of one element.
[[nodiscard]] std::size_t size_bytes(DType dtype) noexcept;

/// The enumerator's name, such as "float32".
[[nodiscard]] std::string_view to_string(DType dtype) noexcept;

/// The bits of one bfloat16 element: the upper half of a float32. It has no arithmetic.
struct BFloat16 {
  std::uint16_t bits = 0;
};

/// The bits of one IEEE 754 half-precision element. It has no arithmetic.
struct Float16 {
  std::uint16_t bits = 0;
};

/// `DTypeOf<T>::value` is the dtype whose elements are `T`.
template <class T>
struct DTypeOf;
template <>
struct DTypeOf<float> {
  static constexpr DType value = DType::float32;
};
template <>
struct DTypeOf<BFloat16> {
  static constexpr DType value = DType::bfloat16;
};
template <>
struct DTypeOf<Float16> {
  static constexpr DType value = DType::float16;
};
template <>
struct DTypeOf<bool> {
  static constexpr DType value = DType::boolean;
};
template <>
struct DTypeOf<std::int32_t> {
  static constexpr DType value = DType::int32;
};
template <>
struct DTypeOf<std::int64_t> {
  static constexpr DType value = DType::int64;
};
template <>
struct DTypeOf<std::uint8_t> {
  static constexpr DType value = DType::uint8;
};

}  // namespace reprise
