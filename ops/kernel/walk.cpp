#include "ops/kernel/walk.h"

#include <algorithm>
#include <cstddef>

namespace reprise::ops {
namespace {

bool continues(const Walk& walk, std::int64_t size, std::int64_t stride) {
  return walk.count == 1 || walk.inner_stride() == size * stride;
}

}  // namespace

bool Walk::runs_start_at_multiples_of(std::int64_t width) const {
  return std::all_of(strides.begin(), strides.begin() + rank - 1,
                     [&](std::int64_t stride) { return stride % width == 0; });
}

std::vector<Walk> collapse(const Shape& shape, std::span<const Strides> strides) {
  if (std::ranges::find(shape, 0) != shape.end()) {
    return std::vector<Walk>(strides.size(), {.count = 0, .sizes = {0}});
  }
  std::vector<Walk> walks(strides.size());
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const std::int64_t size = shape[axis];
    if (size == 1) continue;
    bool joins = true;
    for (std::size_t i = 0; i < walks.size(); ++i) {
      joins = joins && continues(walks[i], size, strides[i][axis]);
    }
    for (std::size_t i = 0; i < walks.size(); ++i) {
      Walk& walk = walks[i];
      if (!joins) walk.sizes[walk.rank++] = 1;
      walk.sizes[walk.rank - 1] *= size;
      walk.strides[walk.rank - 1] = strides[i][axis];
      walk.count *= size;
    }
  }
  return walks;
}

}  // namespace reprise::ops
