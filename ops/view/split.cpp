// Ops that cut a tensor into many views, which share one gradient rule.

#include <fmt/format.h>

#include <algorithm>

#include "ops/formula/formula.h"
#include "ops/reduce/reduce.h"
#include "ops/view/pieces.h"
#include "reprise/ops/views.h"
#include "tensor/history.h"
#include "tensor/storage.h"

namespace reprise {
namespace ops {
namespace {

GradientRule put_together(int axis) {
  return [axis](const Backward& back) {
    const Tensor& whole = back.inputs[0];
    const Call call("gradient", whole.device(), back.where);
    const bool lost_axis = back.outputs[0].shape().rank() < whole.shape().rank();
    std::vector<Piece> pieces;
    for (std::size_t index = 0; index < back.outputs.size(); ++index) {
      const Tensor& gradient = back.output_gradients[index];
      const std::int64_t size = lost_axis ? 1 : back.outputs[index].shape()[axis];
      if (!gradient.defined() && !pieces.empty() && !pieces.back().tensor.defined()) {
        pieces.back().size += size;
      } else if (gradient.defined() && lost_axis) {
        const Layout slab = with_axis(gradient.layout(), axis);
        pieces.push_back(
            {.tensor = repeated_as(gradient, slab, slab.shape, back.where), .size = size});
      } else {
        pieces.push_back({.tensor = gradient, .size = size});
      }
    }
    return std::vector{join(call, "join", pieces, axis, layout_like(call, whole, whole.dtype()))};
  };
}

void give_history(const Call& call, std::string_view kind, const Tensor& x, int axis,
                  std::span<Tensor> parts) {
  if (parts.empty()) return;
  for (Tensor& part : parts) {
    runtime::TensorAccess::lineage(part).stopped = runtime::TensorAccess::lineage(x).stopped;
    runtime::TensorAccess::base(part) = runtime::TensorAccess::base(x);
  }
  runtime::remember(kind, call.label(), {&x, 1}, parts, differentiable(put_together(axis)));
}

Layout without_axis(const Layout& layout, int axis) {
  Layout result{.dtype = layout.dtype};
  for (int i = 0; i < layout.shape.rank(); ++i) {
    if (i == axis) continue;
    result.shape.push_back(layout.shape[i]);
    result.strides.push_back(layout.strides[i]);
  }
  return result;
}

}  // namespace
}  // namespace ops

std::vector<Tensor> split(const Tensor& x, std::int64_t size, int axis, SourceLine where) {
  const ops::Call call("split", {x}, where);
  const int along = ops::axis_of(call, x.shape(), axis);
  if (size < 1) call.reject(fmt::format("the size of a part must be positive, not {}", size));
  const std::int64_t length = x.shape()[along];
  std::vector<Tensor> parts;
  // An empty axis gives one empty part.
  for (std::int64_t begin = 0; begin < length || parts.empty(); begin += size) {
    parts.push_back(ops::piece_of(call, x, along, begin, std::min(size, length - begin)));
  }
  ops::give_history(call, "split", x, along, parts);
  return parts;
}

std::vector<Tensor> unbind(const Tensor& x, int axis, SourceLine where) {
  const ops::Call call("unbind", {x}, where);
  const int along = ops::axis_of(call, x.shape(), axis);
  const Layout layout = ops::without_axis(x.layout(), along);
  std::vector<Tensor> parts;
  parts.reserve(x.shape()[along]);
  for (std::int64_t index = 0; index < x.shape()[along]; ++index) {
    parts.push_back(call.view(ops::piece_of(call, x, along, index, 1), layout, 0, {}));
  }
  ops::give_history(call, "unbind", x, along, parts);
  return parts;
}

}  // namespace reprise
