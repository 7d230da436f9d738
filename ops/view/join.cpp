// Ops that copy their operands into a larger tensor.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "ops/elementwise/promotion.h"
#include "ops/formula/copy.h"
#include "ops/view/pieces.h"
#include "reprise/error.h"
#include "reprise/ops/views.h"
#include "tensor/history.h"

namespace reprise {
namespace ops {
namespace {

// No tensor is this long, and a few such sizes add up without overflow.
constexpr std::int64_t kLongest = std::int64_t{1} << 61U;

Call call_for(std::string_view name, const std::vector<Tensor>& parts, SourceLine where) {
  if (parts.empty()) {
    throw InvalidArgument(describe(name, scoped_label(name, where)) +
                          ": it needs at least one part");
  }
  return {name, parts, where};
}

Shape joined_shape(const Call& call, std::span<const Tensor> parts, int axis) {
  Shape shape = parts.front().shape();
  std::int64_t length = 0;
  for (std::size_t index = 0; index < parts.size(); ++index) {
    const Shape& own = parts[index].shape();
    if (own.rank() == shape.rank()) shape[axis] = own[axis];
    if (own != shape) {
      call.reject(fmt::format("part {} is {} and part 0 is {}, but they may differ only in axis {}",
                              index, to_string(own), to_string(parts.front().shape()), axis));
    }
    if (own[axis] > kLongest - length) call.reject("the result is too large");
    length += own[axis];
  }
  shape[axis] = length;
  return shape;
}

Tensor concatenate(const Call& call, std::string_view kind, std::span<const Tensor> parts,
                   int axis) {
  const Shape shape = joined_shape(call, parts, axis);
  DType dtype = parts.front().dtype();
  std::vector<Piece> pieces;
  pieces.reserve(parts.size());
  for (const Tensor& part : parts) {
    dtype = promoted(dtype, part.dtype());
    pieces.push_back({.tensor = part, .size = part.shape()[axis]});
  }
  return join(call, kind, pieces, axis, layout_like(call, parts, shape, dtype));
}

Shape padded_shape(const Call& call, const Shape& from, std::span<const std::int64_t> widths) {
  const auto fail = [&](std::string_view problem) {
    call.reject(fmt::format("{} cannot be padded by [{}]: {}", to_string(from),
                            fmt::join(widths, ", "), problem));
  };
  if (widths.size() % 2 != 0 || std::ssize(widths) / 2 > from.rank()) {
    fail("the widths come in pairs, at most one for each axis");
  }
  Shape shape = from;
  for (int i = 0; i < std::ssize(widths); ++i) {
    if (widths[i] > kLongest || widths[i] < -kLongest) fail("a width is too large");
    shape[-1 - i / 2] += widths[i];
  }
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; })) {
    fail("that crops more than there is");
  }
  return shape;
}

// A small result takes less time to fill than its borders would to launch, and so does one whose
// borders lie in nearly every cache line.
bool fills_only_borders(const Layout& result, std::span<const std::int64_t> widths) {
  constexpr std::int64_t kLeastElements = 1 << 22;
  constexpr std::int64_t kLeastRun = 32;
  for (int i = 0; i < std::ssize(widths); ++i) {
    const int axis = -1 - i / 2;
    if (widths[i] > 0 && result.shape[axis] * result.strides[axis] < kLeastRun) return false;
  }
  return result.element_count() >= kLeastElements;
}

// The axis along which `widths` add elements, if they change nothing else.
std::optional<int> only_padded_axis(const Shape& shape, std::span<const std::int64_t> widths) {
  std::optional<int> found;
  for (int i = 0; i < std::ssize(widths); ++i) {
    const int axis = shape.rank() - 1 - i / 2;
    if (widths[i] < 0 || (widths[i] > 0 && found && found != axis)) return std::nullopt;
    if (widths[i] > 0) found = axis;
  }
  return found;
}

Tensor padded(const Call& call, const Tensor& x, std::span<const std::int64_t> widths,
              double value) {
  const Layout layout =
      layout_like(call, {&x, 1}, padded_shape(call, x.shape(), widths), x.dtype());
  const bool by_borders = fills_only_borders(layout, widths);
  if (!is_floating(x.dtype())) require_value(call, value, x.dtype());
  if (const std::optional<int> axis = only_padded_axis(x.shape(), widths)) {
    const std::span own =
        widths.subspan(static_cast<std::size_t>(x.shape().rank() - 1 - *axis) * 2);
    return join(call, "pad",
                {.axis = *axis,
                 .stretches = {{own[0], false}, {x.shape()[*axis]}, {own[1], false}},
                 .number = value,
                 .fills_first = !by_borders},
                {&x, 1}, layout);
  }
  Tensor result = call.allocate(layout);
  const auto fill = [&](const Tensor& part) {
    if (part.layout().element_count() == 0) return;
    Formula border;
    border.assign(call, {{part, value_of(call, border, value, x.dtype())}});
  };
  Tensor from = x;
  Tensor to = result;
  for (int i = 0; i < std::ssize(widths); i += 2) {
    const int axis = -1 - i / 2;
    const std::int64_t whole = to.shape()[axis];
    const std::int64_t cropped = std::max<std::int64_t>(-widths[i], 0);
    const std::int64_t added = std::clamp<std::int64_t>(widths[i], 0, whole);
    const std::int64_t size =
        std::max<std::int64_t>(std::min(from.shape()[axis] - cropped, whole - added), 0);
    if (by_borders) {
      fill(piece_of(call, to, axis, 0, added));
      fill(piece_of(call, to, axis, added + size, whole - added - size));
    }
    from = piece_of(call, from, axis, cropped, size);
    to = piece_of(call, to, axis, added, size);
  }
  if (!by_borders && to.shape() != result.shape()) fill(result);
  Formula inside;
  inside.assign(call, {{to, inside.read(from)}});

  std::vector<std::int64_t> undoing(widths.size());
  std::ranges::transform(widths, undoing.begin(), std::negate());
  const auto rule = [undoing = std::move(undoing)](const Backward& back) {
    const Tensor& gradient = back.output_gradients[0];
    return std::vector{padded(Call("gradient", {gradient}, back.where), gradient, undoing, 0)};
  };
  runtime::remember("pad", call.label(), {&x, 1}, {&result, 1}, differentiable(rule));
  return result;
}

}  // namespace
}  // namespace ops

Tensor concat(const std::vector<Tensor>& parts, int axis, SourceLine where) {
  const ops::Call call = ops::call_for("concat", parts, where);
  return ops::concatenate(call, "concat", parts, ops::axis_of(call, parts.front().shape(), axis));
}

Tensor stack(const std::vector<Tensor>& parts, int axis, SourceLine where) {
  const ops::Call call = ops::call_for("stack", parts, where);
  const Layout& first = parts.front().layout();
  Shape result_shape = call.guard([&] { return ops::with_axis(first, 0).shape; });
  result_shape[0] = std::ssize(parts);
  const int added = ops::axis_of(call, result_shape, axis);
  const Shape slab_shape = ops::with_axis(first, added).shape;
  std::vector<Tensor> slabs;
  slabs.reserve(parts.size());
  for (const Tensor& part : parts) {
    if (part.shape() != first.shape) {
      call.reject(fmt::format("part {} is {}, but part 0 is {}", slabs.size(),
                              to_string(part.shape()), to_string(first.shape)));
    }
    slabs.push_back(reshape(part, slab_shape, where));
  }
  return ops::concatenate(call, "stack", slabs, added);
}

Tensor pad(const Tensor& x, const std::vector<std::int64_t>& widths, double value,
           SourceLine where) {
  return ops::padded(ops::Call("pad", {x}, where), x, widths, value);
}

}  // namespace reprise
