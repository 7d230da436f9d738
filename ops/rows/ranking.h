#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "base/element.h"

namespace reprise::ops {

/// Gives each element of a row an unsigned key of its own, whose order is that of `top_k`: the
/// value is in the upper bits, and the distance from the row's end in the lower.
template <class T>
class Ranking {
 public:
  using Key = std::conditional_t<sizeof(T) <= 4, std::uint64_t, __uint128_t>;

  /// For a `length` from 1 to below 2^31.
  explicit Ranking(std::int64_t length)
      : last_(length - 1),
        index_bits_(static_cast<int>(std::bit_width(static_cast<std::uint64_t>(last_)))) {}

  /// Every key is below two to this power.
  [[nodiscard]] REPRISE_HOST_DEVICE int bits() const { return kValueBits + index_bits_; }

  [[nodiscard]] REPRISE_HOST_DEVICE Key key(T value, std::int64_t index) const {
    return (Key{ordinal(value)} << index_bits_) | static_cast<Key>(last_ - index);
  }

  [[nodiscard]] REPRISE_HOST_DEVICE std::int64_t index(Key key) const {
    return last_ - static_cast<std::int64_t>(key & ((Key{1} << index_bits_) - 1));
  }

 private:
  static constexpr int kValueBits = 8 * sizeof(T);
  static constexpr std::uint64_t kSign = std::uint64_t{1} << (kValueBits - 1U);

  // Both zeros are one number, and so are all NaNs, which lie above infinity.
  REPRISE_HOST_DEVICE static std::uint64_t ordinal(T value) {
    if constexpr (std::is_integral_v<T>) {
      return static_cast<std::uint64_t>(value) + (std::is_signed_v<T> ? kSign : 0);
    } else {
      using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint16_t>;
      if (std::isnan(to_float(value))) return 2 * kSign - 1;
      const std::uint64_t word = same_bits<Bits>(value);
      return word < kSign ? kSign + word : 2 * kSign - word;
    }
  }

  std::int64_t last_;
  int index_bits_;
};

}  // namespace reprise::ops
