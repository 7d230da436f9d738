#include "ops/reduce/reduce.h"

#include <fmt/format.h>

#include "base/layout.h"
#include "ops/elementwise/formula.h"
#include "ops/kernel/operands.h"
#include "reprise/ops/elementwise.h"
#include "reprise/ops/reductions.h"
#include "reprise/ops/views.h"

namespace reprise {
namespace ops {
namespace {

enum class Statistic : std::uint8_t { sum, mean };

std::bitset<Dims::kMaxRank> chosen_axes(const Call& call, const Shape& shape,
                                        const std::vector<int>& axes) {
  std::bitset<Dims::kMaxRank> chosen;
  if (axes.empty()) return chosen.set();
  for (const int given : axes) {
    const int axis = call.guard([&] { return resolve_axis(given, shape); });
    if (chosen[axis]) call.reject(fmt::format("axis {} is named twice", axis));
    chosen.set(axis);
  }
  return chosen;
}

// Every term has its sum's gradient, so a view repeats it and nothing of the input's size is made.
GradientRule rule_of(const Reduce& op, bool keep_axes) {
  return [op, keep_axes](const Backward& back) {
    Tensor gradient = back.output_gradients[0];
    if (op.divisor != 1) {
      Formula formula;
      gradient = formula.evaluate(Call("gradient", {gradient}, back.where),
                                  formula.read(gradient) / op.divisor, back.outputs[0].layout());
    }
    Layout repeated{.dtype = gradient.dtype(), .shape = back.inputs[0].shape()};
    for (int axis = 0, from = 0; axis < repeated.shape.rank(); ++axis) {
      repeated.strides.push_back(op.axes[axis] ? 0 : gradient.layout().strides[from]);
      if (keep_axes || !op.axes[axis]) ++from;
    }
    return std::vector{gradient.view(repeated, 0, back.where)};
  };
}

Tensor reduce(const Call& call, Statistic statistic, const Tensor& x,
              const ReduceOptions& options) {
  require_floating(call, x);
  Reduce op{.axes = chosen_axes(call, x.shape(), options.axes)};
  Shape shape;
  for (int axis = 0; axis < x.shape().rank(); ++axis) {
    if (!op.axes[axis]) {
      shape.push_back(x.shape()[axis]);
      continue;
    }
    if (options.keep_axes) shape.push_back(1);
    if (statistic == Statistic::mean) op.divisor *= static_cast<double>(x.shape()[axis]);
  }
  return call.apply(make_op(op), {&x, 1}, Layout::dense(shape, x.dtype()),
                    rule_of(op, options.keep_axes));
}

}  // namespace

Reduce::Walks Reduce::walks(const Layout& input) const {
  const auto walk_over = [&](bool reduced) {
    Shape shape;
    Strides strides;
    for (int axis = 0; axis < input.shape.rank(); ++axis) {
      if (axes[axis] != reduced) continue;
      shape.push_back(input.shape[axis]);
      strides.push_back(input.strides[axis]);
    }
    return collapse(shape, {&strides, 1}).front();
  };
  return {.sums = walk_over(false), .terms = walk_over(true)};
}

double Reduce::flops(const Signature& signature) {
  return static_cast<double>(signature.inputs[0].element_count());
}

Tensor sum_to(const Call& call, const Tensor& gradient, const Shape& shape) {
  Reduce op;
  const int added = gradient.shape().rank() - shape.rank();
  for (int axis = 0; axis < gradient.shape().rank(); ++axis) {
    op.axes[axis] = gradient.shape()[axis] != (axis < added ? 1 : shape[axis - added]);
  }
  if (op.axes.any()) {
    return call.apply(make_op(op), {&gradient, 1}, Layout::dense(shape, gradient.dtype()));
  }
  const Strides& strides = gradient.layout().strides;
  return gradient.view({.dtype = gradient.dtype(),
                        .shape = shape,
                        .strides = Strides(std::span(strides.begin() + added, strides.end()))});
}

}  // namespace ops

Tensor sum(const Tensor& x, const ReduceOptions& options, SourceLine where) {
  return ops::reduce(ops::Call("sum", {x}, where), ops::Statistic::sum, x, options);
}

Tensor mean(const Tensor& x, const ReduceOptions& options, SourceLine where) {
  return ops::reduce(ops::Call("mean", {x}, where), ops::Statistic::mean, x, options);
}

}  // namespace reprise
