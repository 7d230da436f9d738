#pragma once

#include <cstddef>

#include "tensor/op.h"

namespace reprise::ops {

/// Whether each row of an operand that started at an aligned address still does once it is `moved`,
/// so that kernels keep their vector loads. The numbers are the misalignments of the two.
[[nodiscard]] inline bool is_as_aligned(const Layout& layout, std::size_t start,
                                        const Layout& moved, std::size_t moved_start) {
  const auto is_aligned = [&](std::int64_t stride) {
    return stride * size_bytes(layout.dtype) % runtime::kOperandAlignment == 0;
  };
  for (int axis = 0; axis < layout.shape.rank(); ++axis) {
    const bool is_outer = layout.shape[axis] > 1 && moved.strides[axis] > 1;
    if (is_outer && is_aligned(layout.strides[axis]) && !is_aligned(moved.strides[axis])) {
      return false;
    }
  }
  return start != 0 || moved_start == 0;
}

}  // namespace reprise::ops
