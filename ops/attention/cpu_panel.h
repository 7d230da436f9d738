#pragma once

// Small float32 matrices in the scratch memory of one thread, and their product.

#include <cstdint>

#include "ops/kernel/index_map.h"

namespace reprise::ops {

/// `count` floats, filled up to a whole number of the widest vectors.
[[nodiscard]] constexpr std::int64_t padded(std::int64_t count) {
  constexpr std::int64_t kWidestVector = 16;
  return divide_up(count, kWidestVector) * kWidestVector;
}

/// Owns no memory.
struct Panel {
  float* first = nullptr;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;

  [[nodiscard]] float* row(std::int64_t index) const { return first + index * row_stride; }

  [[nodiscard]] Panel transposed() const {
    return {first, columns, rows, column_stride, row_stride};
  }
  [[nodiscard]] Panel with_rows(std::int64_t count, std::int64_t start = 0) const {
    return {row(start), count, columns, row_stride, column_stride};
  }
};

/// Adds `a` × `b` to `to`, on this thread. `b` and `to` have dense rows that are `padded`, and what
/// pads them is computed too. Unlike oneDNN, it copies nothing, allocates nothing and cannot fail.
void add_product(const Panel& to, const Panel& a, const Panel& b) noexcept;

/// Likewise, but what `to` held does not count.
void set_product(const Panel& to, const Panel& a, const Panel& b) noexcept;

}  // namespace reprise::ops
