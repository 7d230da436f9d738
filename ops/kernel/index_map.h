#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "base/element.h"
#include "reprise/shape.h"

namespace reprise::ops {

REPRISE_HOST_DEVICE constexpr std::int64_t divide_up(std::int64_t count, std::int64_t size) {
  return (count + size - 1) / size;
}

/// Finds the elements of a strided operand from their row-major numbers, on either backend.
struct IndexMap {
  int rank = 1;
  std::int64_t count = 1;
  std::array<std::int64_t, Dims::kMaxRank> sizes{1};
  std::array<std::int64_t, Dims::kMaxRank> strides{};

  [[nodiscard]] std::int64_t inner_size() const { return sizes[rank - 1]; }
  [[nodiscard]] std::int64_t inner_stride() const { return strides[rank - 1]; }

  /// In elements, for an `index` below `count`.
  [[nodiscard]] REPRISE_HOST_DEVICE std::int64_t offset(std::int64_t index) const {
    std::int64_t result = 0;
    for (int axis = rank - 1; axis > 0; --axis) {
      const std::int64_t outer = index / sizes[axis];
      result += (index - outer * sizes[axis]) * strides[axis];
      index = outer;
    }
    return result + index * strides[0];
  }

  /// Whether each element's offset is its number.
  [[nodiscard]] bool is_dense() const;

  /// Whether each run along the inner axis starts at a multiple of `width` elements.
  [[nodiscard]] bool runs_start_at_multiples_of(std::int64_t width) const;
};

/// An index map over `shape` for each of `strides`. They have the same sizes, on as few axes as
/// leave the order of the elements as it is.
[[nodiscard]] std::vector<IndexMap> collapse(const Shape& shape, std::span<const Strides> strides);

}  // namespace reprise::ops
