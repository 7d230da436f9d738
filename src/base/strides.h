#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "reprise/shape.h"

namespace reprise {

/// Whether no two elements of `layout` can be at one address. It also refuses axes that interleave
/// without meeting, which no view of a dense tensor has.
[[nodiscard]] inline bool has_distinct_elements(const Layout& layout) {
  if (layout.is_dense() || layout.element_count() == 0) return true;
  std::vector<std::pair<std::int64_t, std::int64_t>> axes;
  for (int axis = 0; axis < layout.shape.rank(); ++axis) {
    if (layout.shape[axis] > 1) axes.emplace_back(layout.strides[axis], layout.shape[axis]);
  }
  std::ranges::sort(axes);
  std::int64_t reach = 0;
  for (const auto& [stride, size] : axes) {
    if (stride <= reach) return false;
    reach += stride * (size - 1);
  }
  return true;
}

/// Whether `layout` is dense in some order of its axes.
[[nodiscard]] inline bool fills_extent(const Layout& layout) {
  return has_distinct_elements(layout) &&
         layout.extent_bytes() == layout.element_count() * size_bytes(layout.dtype);
}

/// Whether two layouts have one shape, and their elements at the same offsets.
[[nodiscard]] inline bool same_order(const Layout& a, const Layout& b) {
  if (a.shape != b.shape) return false;
  for (int axis = 0; axis < a.shape.rank(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

}  // namespace reprise
