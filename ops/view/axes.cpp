// Reshapes that add, drop or join axes.

#include <fmt/format.h>

#include <functional>
#include <numeric>

#include "ops/view/pieces.h"
#include "reprise/ops/views.h"

namespace reprise {
namespace ops {
namespace {

// `x` with axes of `sizes` in the place of those from `begin` up to `end`.
Tensor with_axes_replaced(const Call& call, const Tensor& x, int begin, int end,
                          const Shape& sizes) {
  std::vector<std::int64_t> shape(x.shape().begin(), x.shape().begin() + begin);
  shape.insert(shape.end(), sizes.begin(), sizes.end());
  shape.insert(shape.end(), x.shape().begin() + end, x.shape().end());
  return reshape(x, call.guard([&] { return Shape(shape); }), call.label().where);
}

}  // namespace
}  // namespace ops

Tensor squeeze(const Tensor& x, std::optional<int> axis, SourceLine where) {
  const ops::Call call("squeeze", {x}, where);
  const int only = axis ? ops::axis_of(call, x.shape(), *axis) : 0;
  Shape shape;
  for (int own = 0; own < x.shape().rank(); ++own) {
    if (x.shape()[own] != 1 || (axis && own != only)) shape.push_back(x.shape()[own]);
  }
  return reshape(x, shape, where);
}

Tensor unsqueeze(const Tensor& x, int axis, SourceLine where) {
  const ops::Call call("unsqueeze", {x}, where);
  const int rank = x.shape().rank();
  if (axis < -rank - 1 || axis > rank) {
    call.reject(fmt::format("{} has no place for a new axis {}", to_string(x.shape()), axis));
  }
  const int place = axis < 0 ? axis + rank + 1 : axis;
  return ops::with_axes_replaced(call, x, place, place, {1});
}

Tensor flatten(const Tensor& x, int first, int last, SourceLine where) {
  const ops::Call call("flatten", {x}, where);
  const Tensor source = x.shape().rank() == 0 ? unsqueeze(x, 0, where) : x;
  const Shape& shape = source.shape();
  const int begin = ops::axis_of(call, shape, first);
  const int end = ops::axis_of(call, shape, last) + 1;
  if (begin >= end) call.reject(fmt::format("axis {} comes after axis {}", first, last));
  const std::int64_t size = std::accumulate(shape.begin() + begin, shape.begin() + end,
                                            std::int64_t{1}, std::multiplies{});
  return ops::with_axes_replaced(call, source, begin, end, {size});
}

}  // namespace reprise
