#include "ops/base/order.h"

#include <algorithm>
#include <compare>
#include <utility>
#include <vector>

#include "ops/base/operands.h"

namespace reprise::ops {
namespace {

// Compares the strides of two axes, which count from the end. They are equal if no operand tells.
std::strong_ordering compare_axes(std::span<const Layout> operands, int first, int second) {
  for (const Layout& layout : operands) {
    const auto stride = [&](int axis) {
      return axis >= -layout.shape.rank() && layout.shape[axis] > 1 ? layout.strides[axis] : 0;
    };
    const std::int64_t a = stride(first);
    const std::int64_t b = stride(second);
    if (a != 0 && b != 0 && a != b) return a <=> b;
  }
  return std::strong_ordering::equal;
}

}  // namespace

// Broadcasts leave only a partial order, which the library's sorts do not take. Each axis moves
// outward past those that lie inside it, and looks beyond those that it cannot be compared with.
Dims axes_in_memory(const Shape& shape, std::span<const Layout> operands) {
  const int rank = shape.rank();
  Dims order;
  for (int axis = 0; axis < rank; ++axis) {
    int place = axis;
    for (int earlier = axis - 1; earlier >= 0; --earlier) {
      const auto relation =
          compare_axes(operands, static_cast<int>(order[earlier]) - rank, axis - rank);
      if (std::is_gt(relation)) break;
      if (std::is_lt(relation)) place = earlier;
    }
    order.push_back(axis);
    for (int i = axis; i > place; --i) std::swap(order[i], order[i - 1]);
  }
  return order;
}

Dims permuted(const Dims& dims, const Dims& axes) {
  Dims result;
  for (const std::int64_t axis : axes) result.push_back(dims[static_cast<int>(axis)]);
  return result;
}

std::vector<int> inverse_order(std::span<const int> axes) {
  std::vector<int> inverse(axes.size());
  for (int place = 0; const int axis : axes) inverse[axis] = place++;
  return inverse;
}

Layout dense_in_order(const Shape& shape, DType dtype, const Dims& axes) {
  const Strides strides = Layout::dense(permuted(shape, axes), dtype).strides;
  Layout layout{.dtype = dtype, .shape = shape, .strides = strides};
  for (int i = 0; i < axes.rank(); ++i) layout.strides[static_cast<int>(axes[i])] = strides[i];
  return layout;
}

Layout layout_like(const runtime::Call& call, std::span<const Tensor> operands, const Shape& shape,
                   DType dtype) {
  Layout layout = dense_layout(call, shape, dtype);
  if (layout.element_count() == 0 ||
      std::ranges::all_of(operands, [](const Tensor& x) { return x.layout().is_dense(); })) {
    return layout;
  }
  std::vector<Layout> layouts(operands.size());
  std::ranges::transform(operands, layouts.begin(), &Tensor::layout);
  return dense_in_order(shape, dtype, axes_in_memory(shape, layouts));
}

Layout layout_like(const runtime::Call& call, const Tensor& x, DType dtype) {
  return layout_like(call, {&x, 1}, x.shape(), dtype);
}

}  // namespace reprise::ops
