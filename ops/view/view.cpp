#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/layout.h"
#include "ops/elementwise/copy.h"
#include "ops/kernel/operands.h"
#include "ops/reduce/reduce.h"
#include "reprise/ops/elementwise.h"
#include "reprise/ops/views.h"

namespace reprise {
namespace {

using runtime::Backward;
using runtime::Call;

Shape with_inferred_size(const Call& call, const Layout& from, const Shape& wanted) {
  const auto fail = [&](std::string_view problem) {
    call.reject(
        fmt::format("{} cannot become {}: {}", to_string(from.shape), to_string(wanted), problem));
  };
  if (std::ranges::count(wanted, -1) > 1) fail("only one size may be -1");
  const auto count_of = [&](const Shape& shape) {
    return ops::dense_layout(call, shape, from.dtype).element_count();
  };
  Shape shape = wanted;
  if (const auto* open = std::ranges::find(wanted, -1); open != wanted.end()) {
    std::int64_t& size = shape[static_cast<int>(open - wanted.begin())];
    size = 1;
    const std::int64_t others = count_of(shape);
    if (others == 0) fail("beside a size of 0, the -1 could be any size");
    size = from.element_count() / others;
  }
  if (count_of(shape) != from.element_count()) fail("the numbers of elements differ");
  return shape;
}

int axis_of(const Call& call, const Tensor& x, int axis) {
  return call.guard([&] { return resolve_axis(axis, x.shape()); });
}

}  // namespace

Tensor reshape(const Tensor& x, const Shape& shape, SourceLine where) {
  const Call call("reshape", {x}, where);
  const Layout layout = Layout::dense(with_inferred_size(call, x.layout(), shape), x.dtype());
  const Tensor dense = x.layout().is_dense() ? x : ops::copy(call, x, x.dtype());
  return call.view(dense, layout, 0, [](const Backward& back) {
    return std::vector{reshape(back.output_gradients[0], back.inputs[0].shape(), back.where)};
  });
}

Tensor transpose(const Tensor& x, int axis0, int axis1, SourceLine where) {
  const Call call("transpose", {x}, where);
  const int first = axis_of(call, x, axis0);
  const int second = axis_of(call, x, axis1);
  Layout layout = x.layout();
  std::swap(layout.shape[first], layout.shape[second]);
  std::swap(layout.strides[first], layout.strides[second]);
  return call.view(x, layout, 0, [first, second](const Backward& back) {
    return std::vector{transpose(back.output_gradients[0], first, second, back.where)};
  });
}

Tensor slice(const Tensor& x, int axis, std::int64_t begin, std::int64_t end, SourceLine where) {
  const Call call("slice", {x}, where);
  const std::int64_t size = x.shape()[axis_of(call, x, axis)];
  if (begin < 0 || begin > end || end > size) {
    call.reject(fmt::format("{} to {} is not a range within axis {} of {}", begin, end, axis,
                            to_string(x.shape())));
  }
  Layout layout = x.layout();
  layout.shape[axis] = end - begin;
  const std::size_t offset_bytes =
      static_cast<std::size_t>(begin) * layout.strides[axis] * size_bytes(x.dtype());
  return call.view(x, layout, offset_bytes, [axis, begin, end](const Backward& back) {
    const Tensor& whole = back.inputs[0];
    const Tensor gradient = full(whole.device(), whole.shape(), 0, whole.dtype(), back.where);
    assign(slice(gradient, axis, begin, end, back.where), {back.output_gradients[0], back.where});
    return std::vector{gradient};
  });
}

Tensor broadcast_to(const Tensor& x, const Shape& shape, SourceLine where) {
  const Call call("broadcast_to", {x}, where);
  ops::require_broadcasts(call, x.shape(), shape);
  return call.view(x, ops::broadcast_layout(x.layout(), shape), 0, [](const Backward& back) {
    const Tensor& gradient = back.output_gradients[0];
    return std::vector{
        ops::sum_to(Call("gradient", {gradient}, back.where), gradient, back.inputs[0].shape())};
  });
}

}  // namespace reprise
