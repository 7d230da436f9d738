#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "base/element.h"

namespace reprise::ops {

/// Divides without a division, after Granlund and Montgomery (1994).
struct Reciprocal {
  std::uint32_t factor = 0;
  std::uint32_t shift = 0;

  /// It means nothing unless `divisor` is from 1 to 2^31.
  [[nodiscard]] static Reciprocal of(std::int64_t divisor) {
    const auto size = static_cast<std::uint64_t>(std::clamp<std::int64_t>(divisor, 1, 1LL << 31U));
    const std::uint64_t power = std::bit_ceil(size);
    return {.factor = static_cast<std::uint32_t>(((power - size) << 32U) / size + 1),
            .shift = static_cast<std::uint32_t>(std::countr_zero(power))};
  }

  /// For a `number` below 2^31.
  [[nodiscard]] REPRISE_HOST_DEVICE std::uint32_t quotient(std::uint32_t number) const {
    return (static_cast<std::uint32_t>(std::uint64_t{number} * factor >> 32U) + number) >> shift;
  }
};

/// One place of a number in mixed radix.
struct Digit {
  unsigned base;
  Reciprocal reciprocal;

  explicit Digit(std::int64_t size)
      : base(static_cast<unsigned>(size)), reciprocal(Reciprocal::of(size)) {}

  /// Takes this digit off the end of `number`.
  REPRISE_HOST_DEVICE int take(unsigned& number) const {
    const unsigned whole = number;
    number = reciprocal.quotient(whole);
    return static_cast<int>(whole - number * base);
  }
};

}  // namespace reprise::ops
