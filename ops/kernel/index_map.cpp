#include "ops/kernel/index_map.h"

#include <algorithm>
#include <cstddef>

namespace reprise::ops {
namespace {

bool continues(const IndexMap& map, std::int64_t size, std::int64_t stride) {
  return map.count == 1 || map.inner_stride() == size * stride;
}

}  // namespace

bool IndexMap::is_dense() const {
  std::int64_t stride = 1;
  for (int axis = rank; axis-- > 0; stride *= sizes[axis]) {
    if (strides[axis] != stride) return false;
  }
  return true;
}

bool IndexMap::runs_start_at_multiples_of(std::int64_t width) const {
  return std::all_of(strides.begin(), strides.begin() + rank - 1,
                     [&](std::int64_t stride) { return stride % width == 0; });
}

std::vector<IndexMap> collapse(const Shape& shape, std::span<const Strides> strides) {
  if (std::ranges::find(shape, 0) != shape.end()) {
    return std::vector<IndexMap>(strides.size(), {.count = 0, .sizes = {0}});
  }
  std::vector<IndexMap> maps(strides.size());
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const std::int64_t size = shape[axis];
    if (size == 1) continue;
    bool joins = true;
    for (std::size_t i = 0; i < maps.size(); ++i) {
      joins = joins && continues(maps[i], size, strides[i][axis]);
    }
    for (std::size_t i = 0; i < maps.size(); ++i) {
      IndexMap& map = maps[i];
      if (!joins) map.sizes[map.rank++] = 1;
      map.sizes[map.rank - 1] *= size;
      map.strides[map.rank - 1] = strides[i][axis];
      map.count *= size;
    }
  }
  return maps;
}

}  // namespace reprise::ops
