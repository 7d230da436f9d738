#pragma once

#include <cstdint>

#include "reprise/visibility.h"

namespace REPRISE_API reprise {

/// A number for the height and one for the width. One number stands for both.
struct Size2d {
  std::int64_t height = 0;
  std::int64_t width = 0;

  constexpr Size2d(std::int64_t both = 0) noexcept : height(both), width(both) {}
  constexpr Size2d(std::int64_t rows, std::int64_t columns) noexcept
      : height(rows), width(columns) {}

  friend bool operator==(const Size2d&, const Size2d&) = default;
};

}  // namespace reprise
