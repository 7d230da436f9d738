#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "ops/base/operands.h"
#include "ops/formula/copy.h"
#include "ops/reduce/reduce.h"
#include "ops/view/pieces.h"
#include "reprise/ops/views.h"

namespace reprise {
namespace {

using runtime::Backward;
using runtime::Call;
using runtime::differentiable;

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

// The strides that show the elements of `from` as `shape`, if there are any. `from` is some runs of
// evenly spaced elements, and no new axis may reach from one run into the next.
std::optional<Layout> as_view(const Layout& from, const Shape& shape) {
  Layout layout = Layout::dense(shape, from.dtype);
  if (from.is_dense() || from.element_count() == 0) return layout;
  const ops::IndexMap runs = ops::collapse(from.shape, {&from.strides, 1}).front();
  int run = runs.rank - 1;
  std::int64_t taken = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (taken == runs.sizes[run] && run > 0) {
      --run;
      taken = 1;
    }
    layout.strides[axis] = runs.strides[run] * taken;
    taken *= shape[axis];
    if (runs.sizes[run] % taken != 0) return std::nullopt;
  }
  return layout;
}

struct Range {
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::int64_t step = 1;
};

Tensor take_range(const Call& call, const Tensor& x, int axis, const Range& range);

Tensor range_gradient(const Backward& back, int axis, const Range& range) {
  const Tensor& whole = back.inputs[0];
  const Tensor& given = back.output_gradients[0];
  const Call call("gradient", {given}, back.where);
  const Layout layout = ops::layout_like(call, whole, whole.dtype());
  if (range.step == 1) {
    const std::array<ops::Piece, 3> pieces{{{.size = range.begin},
                                            {.tensor = given, .size = range.end - range.begin},
                                            {.size = whole.shape()[axis] - range.end}}};
    return ops::join(call, "join", pieces, axis, layout);
  }
  Tensor gradient = call.allocate(layout);
  overwrite(gradient, {0, back.where});
  overwrite(take_range(call, gradient, axis, range), {given, back.where});
  return gradient;
}

Tensor take_range(const Call& call, const Tensor& x, int axis, const Range& range) {
  const auto [begin, end, step] = range;
  const std::int64_t size = x.shape()[ops::axis_of(call, x.shape(), axis)];
  if (begin < 0 || begin > end || end > size) {
    call.reject(fmt::format("{} to {} is not a range within axis {} of {}", begin, end, axis,
                            to_string(x.shape())));
  }
  Layout layout = x.layout();
  const std::size_t offset_bytes =
      static_cast<std::size_t>(begin) * layout.strides[axis] * size_bytes(x.dtype());
  layout.shape[axis] = begin == end ? 0 : (end - begin - 1) / step + 1;
  if (layout.shape[axis] > 1) layout.strides[axis] *= step;
  return call.view(x, layout, offset_bytes, differentiable([axis, range](const Backward& back) {
                     return std::vector{range_gradient(back, axis, range)};
                   }));
}

}  // namespace

Tensor reshape(const Tensor& x, const Shape& shape, SourceLine where) {
  const Call call("reshape", {x}, where);
  const Shape sizes = with_inferred_size(call, x.layout(), shape);
  const std::optional<Layout> layout = as_view(x.layout(), sizes);
  const Tensor source = layout ? x : ops::copy(call, x, x.dtype());
  return call.view(
      source, layout.value_or(Layout::dense(sizes, x.dtype())), 0,
      differentiable([](const Backward& back) {
        return std::vector{reshape(back.output_gradients[0], back.inputs[0].shape(), back.where)};
      }));
}

Tensor transpose(const Tensor& x, int axis0, int axis1, SourceLine where) {
  const Call call("transpose", {x}, where);
  const int first = ops::axis_of(call, x.shape(), axis0);
  const int second = ops::axis_of(call, x.shape(), axis1);
  Layout layout = x.layout();
  std::swap(layout.shape[first], layout.shape[second]);
  std::swap(layout.strides[first], layout.strides[second]);
  return call.view(
      x, layout, 0, differentiable([first, second](const Backward& back) {
        return std::vector{transpose(back.output_gradients[0], first, second, back.where)};
      }));
}

Tensor permute(const Tensor& x, const std::vector<int>& axes, SourceLine where) {
  const Call call("permute", {x}, where);
  const auto fail = [&] {
    call.reject(fmt::format("[{}] does not name each axis of {} once", fmt::join(axes, ", "),
                            to_string(x.shape())));
  };
  if (std::ssize(axes) != x.shape().rank()) fail();
  Layout layout = x.layout();
  std::vector<int> inverse(axes.size(), -1);
  for (int axis = 0; axis < x.shape().rank(); ++axis) {
    const int source = ops::axis_of(call, x.shape(), axes[axis]);
    if (std::exchange(inverse[source], axis) != -1) fail();
    layout.shape[axis] = x.shape()[source];
    layout.strides[axis] = x.layout().strides[source];
  }
  return call.view(x, layout, 0,
                   differentiable([inverse = std::move(inverse)](const Backward& back) {
                     return std::vector{permute(back.output_gradients[0], inverse, back.where)};
                   }));
}

Tensor slice(const Tensor& x, int axis, std::int64_t begin, std::int64_t end, SourceLine where) {
  return take_range(Call("slice", {x}, where), x, axis, {.begin = begin, .end = end});
}

Tensor strided_slice(const Tensor& x, int axis, std::int64_t begin, std::int64_t end,
                     std::int64_t step, SourceLine where) {
  const Call call("slice", {x}, where);
  if (step < 1) call.reject(fmt::format("the step must be positive, not {}", step));
  return take_range(call, x, axis, {.begin = begin, .end = end, .step = step});
}

Tensor broadcast_to(const Tensor& x, const Shape& shape, SourceLine where) {
  const Call call("broadcast_to", {x}, where);
  ops::require_broadcasts(call, x.shape(), shape);
  return call.view(x, ops::broadcast_layout(x.layout(), shape), 0,
                   differentiable([](const Backward& back) {
                     const Tensor& gradient = back.output_gradients[0];
                     return std::vector{ops::sum_to(Call("gradient", {gradient}, back.where),
                                                    gradient, back.inputs[0].shape())};
                   }));
}

}  // namespace reprise
