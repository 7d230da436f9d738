#include "ops/base/operands.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>

#include "base/element.h"
#include "base/strides.h"

namespace reprise::ops {
namespace {

using runtime::Call;

// Shapes line up at their last axes, and an axis that is missing has size 1.
std::int64_t size_from_end(const Shape& shape, int axis) {
  return axis >= -shape.rank() ? shape[axis] : 1;
}

int kind_of(DType dtype) {
  if (is_floating(dtype)) return 2;
  return dtype == DType::boolean ? 0 : 1;
}

}  // namespace

void require_floating(const Call& call, const Tensor& x) {
  if (!is_floating(x.dtype())) {
    call.reject(fmt::format("it takes a floating dtype, not {}", to_string(x.dtype())));
  }
}

void require_same_dtype(const Call& call, const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype()) {
    call.reject(fmt::format("dtypes differ, {} and {}: cast one of them", to_string(a.dtype()),
                            to_string(b.dtype())));
  }
}

void require_holds(const Call& call, DType to, DType from) {
  if (kind_of(from) <= kind_of(to)) return;
  call.reject(fmt::format("{} cannot hold {}: cast it", to_string(to), to_string(from)));
}

void require_distinct_elements(const Call& call, const Tensor& to) {
  if (has_distinct_elements(to.layout())) return;
  call.reject(
      fmt::format("it cannot write {}, whose elements overlap each other", to_string(to.layout())));
}

void require_no_partial_overlap(const Call& call, const Tensor& to, const Tensor& from) {
  if (runtime::overlap(to, from) &&
      !runtime::same_elements(to, from.view(broadcast_layout(from.layout(), to.shape())))) {
    call.reject(
        "what it reads overlaps what it writes in part, or lies between its elements: copy it "
        "first, with clone");
  }
}

Shape joint_shape(const Call& call, const Shape& a, const Shape& b) {
  Shape joint;
  for (int axis = -std::max(a.rank(), b.rank()); axis < 0; ++axis) {
    const std::int64_t left = size_from_end(a, axis);
    const std::int64_t right = size_from_end(b, axis);
    if (left != right && left != 1 && right != 1) {
      call.reject(fmt::format("shapes {} and {} do not broadcast", to_string(a), to_string(b)));
    }
    joint.push_back(left == 1 ? right : left);
  }
  return joint;
}

void require_broadcasts(const Call& call, const Shape& from, const Shape& to) {
  bool fits = from.rank() <= to.rank();
  for (int axis = -from.rank(); fits && axis < 0; ++axis) {
    fits = from[axis] == 1 || from[axis] == to[axis];
  }
  if (!fits) {
    call.reject(fmt::format("{} does not broadcast to {}", to_string(from), to_string(to)));
  }
}

Layout broadcast_layout(const Layout& layout, const Shape& shape) {
  Layout result{.dtype = layout.dtype, .shape = shape};
  for (int axis = -shape.rank(); axis < 0; ++axis) {
    result.strides.push_back(size_from_end(layout.shape, axis) == 1 ? 0 : layout.strides[axis]);
  }
  return result;
}

Layout dense_layout(const Call& call, const Shape& shape, DType dtype) {
  return call.guard([&] { return Layout::dense(shape, dtype); });
}

Layout channels_last_layout(const runtime::Call& call, const Shape& shape, DType dtype) {
  Layout layout = dense_layout(call, shape, dtype);
  const std::int64_t channels = std::max<std::int64_t>(shape[1], 1);
  for (int axis = 2; axis < shape.rank(); ++axis) layout.strides[axis] *= channels;
  layout.strides[1] = 1;
  return layout;
}

}  // namespace reprise::ops
