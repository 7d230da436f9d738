#pragma once

#include <cstddef>

namespace reprise::memory {

/// Of every block.
inline constexpr std::size_t kAlignment = 256;

/// The caller has ruled out overflow.
[[nodiscard]] constexpr std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

}  // namespace reprise::memory
