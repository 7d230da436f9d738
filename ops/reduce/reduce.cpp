#include "ops/reduce/reduce.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "base/layout.h"
#include "ops/base/operands.h"
#include "ops/base/precision.h"
#include "ops/formula/formula.h"
#include "ops/reduce/nodes.h"
#include "reprise/gradients.h"
#include "reprise/ops/reductions.h"
#include "reprise/ops/views.h"

namespace reprise {
namespace ops {
namespace {

using Statistic = Reduce::Statistic;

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

/// The axes that one call reduces, and the shapes that follow from them.
struct Grouping {
  std::bitset<Dims::kMaxRank> axes;
  bool keep_axes;
  Shape whole;
  Shape reduced;
  double terms = 1;  ///< Of each result.

  Grouping(const Call& call, const Shape& shape, const ReduceOptions& options)
      : axes(chosen_axes(call, shape, options.axes)), keep_axes(options.keep_axes), whole(shape) {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (axes[axis]) terms *= static_cast<double>(shape[axis]);
      if (keep_axes || !axes[axis]) reduced.push_back(axes[axis] ? 1 : shape[axis]);
    }
  }

  /// A view that has each of `results` at the places of its terms.
  [[nodiscard]] Tensor repeat(const Tensor& results, SourceLine where) const {
    Layout repeated{.dtype = results.dtype(), .shape = whole};
    Shape once = whole;
    for (int axis = 0, from = 0; axis < whole.rank(); ++axis) {
      repeated.strides.push_back(axes[axis] ? 0 : results.layout().strides[from]);
      if (keep_axes || !axes[axis]) ++from;
      if (axes[axis]) once[axis] = 1;
    }
    return repeated_as(results, repeated, once, where);
  }

  [[nodiscard]] Tensor reduce(const Call& call, Reduce op, const Tensor& x, DType dtype,
                              GradientRule gradient = {}) const {
    op.axes = axes;
    return issue_reduction(call, op, x, dense_layout(call, reduced, dtype), std::move(gradient));
  }
};

std::vector<Tensor> broadcast_gradient(const Backward& back) {
  return {broadcast_to(back.output_gradients[0], back.inputs[0].shape(), back.where)};
}

Tensor column_sums(const Call& call, const Tensor& x, std::bitset<Dims::kMaxRank> axes,
                   const Layout& layout) {
  IterationSpace space{.shape = x.shape(),
                       .column_axes = x.shape().rank() - static_cast<int>(axes.count())};
  for (const bool summed : {true, false}) {
    for (int axis = 0; axis < x.shape().rank(); ++axis) {
      if (axes[axis] == summed) space.order.push_back(axis);
    }
  }
  Formula formula;
  const Formula::Result sums{formula.read(x), layout, Expression::Output::Kind::column_sum};
  return formula.evaluate_all(call, space, {sums}, differentiable(broadcast_gradient)).front();
}

Tensor divided_sum(const Call& call, const Grouping& grouping, const Tensor& x, double divisor,
                   DType dtype) {
  // Every term has its sum's gradient, so a view repeats it and nothing of the input's size is
  // made.
  const auto rule = [grouping, divisor](const Backward& back) {
    Tensor gradient = back.output_gradients[0];
    const DType original = back.inputs[0].dtype();
    if (divisor != 1 || gradient.dtype() != original) {
      const Call own("gradient", {gradient}, back.where);
      Formula formula;
      gradient = formula.evaluate(own, formula.read(gradient) / divisor,
                                  layout_like(own, gradient, original));
    }
    return std::vector{grouping.repeat(gradient, back.where)};
  };
  return grouping.reduce(call, {.divisor = divisor}, x, dtype, differentiable(rule));
}

// It is flat in `means`: the deviations add up to zero, and so would the gradient through a mean.
Tensor squared_deviations(const Call& call, const Tensor& x, const Tensor& means) {
  const auto rule = [](const Backward& back) {
    const Tensor& input = back.inputs[0];
    Formula formula;
    const Value element = formula.read(input);
    const Value slope = 2 * (element - formula.read(back.inputs[1]));
    const Call own("gradient", {input}, back.where);
    return std::vector{formula.evaluate(own, slope * formula.read(back.output_gradients[0]),
                                        layout_like(own, input, input.dtype())),
                       Tensor()};
  };
  Formula formula;
  const Value element = formula.read(x);
  const Value deviation = element - formula.read(means);
  return formula.evaluate(call, deviation * deviation, layout_like(call, x, DType::float32),
                          differentiable(rule, 0b10U));
}

Tensor gradient_of_extreme(const Grouping& grouping, Statistic statistic, const Backward& back) {
  const Tensor& x = back.inputs[0];
  const Call call("gradient", {x}, back.where);
  const Layout layout = layout_like(call, x, x.dtype());

  Formula comparison;
  Value low = comparison.read(x);
  Value high = comparison.read(grouping.repeat(back.outputs[0], back.where));
  if (statistic == Statistic::max) std::swap(low, high);
  const Tensor hits = comparison.evaluate(call, compute(Function::less_equal, low, high), layout);
  const Tensor ties = grouping.reduce(call, {}, hits, DType::float32);

  Formula formula;
  const Value gradient = formula.read(grouping.repeat(back.output_gradients[0], back.where));
  const Value share = gradient / formula.read(grouping.repeat(ties, back.where));
  return formula.evaluate(call, share * formula.read(hits), layout);
}

Tensor extreme(const Call& call, Statistic statistic, const Tensor& x,
               const ReduceOptions& options) {
  const Grouping grouping(call, x.shape(), options);
  if (grouping.terms == 0) {
    call.reject(fmt::format("the reduced axes of {} hold no elements", to_string(x.shape())));
  }
  const Reduce op{.statistic = statistic};
  if (statistic == Statistic::argmax) return grouping.reduce(call, op, x, DType::int64);
  const auto rule = [grouping, statistic](const Backward& back) {
    return std::vector{gradient_of_extreme(grouping, statistic, back)};
  };
  return grouping.reduce(call, op, x, x.dtype(), differentiable(rule));
}

}  // namespace

Reduce::IndexMaps Reduce::maps(const Layout& input) const {
  const auto map_over = [&](bool reduced) {
    std::vector<int> order;
    for (int axis = 0; axis < input.shape.rank(); ++axis) {
      if (axes[axis] == reduced) order.push_back(axis);
    }
    if (reduced && statistic != Statistic::argmax) {
      // A repeated axis goes outermost, where it interrupts no run.
      std::ranges::sort(order, std::greater{}, [&](int axis) {
        const std::int64_t stride = input.strides[axis];
        return std::pair(stride == 0 ? std::numeric_limits<std::int64_t>::max() : stride, -axis);
      });
    }
    Shape shape;
    Strides strides;
    for (const int axis : order) {
      shape.push_back(input.shape[axis]);
      strides.push_back(input.strides[axis]);
    }
    return collapse(shape, {&strides, 1}).front();
  };
  return {.sums = map_over(false), .terms = map_over(true)};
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
    const Layout layout = Layout::dense(shape, gradient.dtype());
    // A bias's gradient, which in this form can join the kernel that makes its terms.
    constexpr std::int64_t kLeastColumns = 8;
    const IndexMap sums = op.maps(gradient.layout()).sums;
    if (sums.rank == 1 && sums.inner_stride() == 1 && sums.count >= kLeastColumns) {
      return column_sums(call, gradient, op.axes, layout);
    }
    return issue_reduction(call, op, gradient, layout, differentiable(broadcast_gradient));
  }
  const Strides& strides = gradient.layout().strides;
  const Layout layout{.dtype = gradient.dtype(),
                      .shape = shape,
                      .strides = Strides(std::span(strides.begin() + added, strides.end()))};
  return repeated_as(gradient, layout, shape, call.label().where);
}

Tensor repeated_as(const Tensor& x, const Layout& layout, const Shape& once, SourceLine where) {
  const auto rule = [once](const Backward& back) {
    const Tensor& given = back.output_gradients[0];
    const Tensor sums = sum_to(Call("gradient", {given}, back.where), given, once);
    return std::vector{reshape(sums, back.inputs[0].shape(), back.where)};
  };
  return Call("view", {x}, where).view(x, layout, 0, differentiable(rule));
}

}  // namespace ops

Tensor sum(const Tensor& x, const ReduceOptions& options, SourceLine where) {
  const ops::Call call("sum", {x}, where);
  const DType dtype = is_floating(x.dtype()) ? ops::widened(x.dtype()) : DType::int64;
  return ops::divided_sum(call, {call, x.shape(), options}, x, 1, dtype);
}

Tensor mean(const Tensor& x, const ReduceOptions& options, SourceLine where) {
  const ops::Call call("mean", {x}, where);
  ops::require_floating(call, x);
  const ops::Grouping grouping(call, x.shape(), options);
  return ops::divided_sum(call, grouping, x, grouping.terms, x.dtype());
}

Tensor variance(const Tensor& x, const ReduceOptions& options, double correction,
                SourceLine where) {
  const ops::Call call("variance", {x}, where);
  ops::require_floating(call, x);
  if (!std::isfinite(correction)) {
    call.reject(fmt::format("the correction must be finite, not {}", correction));
  }
  const ops::Grouping grouping(call, x.shape(), options);
  const Tensor means = ops::divided_sum(call, grouping, x, grouping.terms, DType::float32);
  const Tensor squares = ops::squared_deviations(call, x, grouping.repeat(means, where));
  return ops::divided_sum(call, grouping, squares, std::max(grouping.terms - correction, 0.0),
                          x.dtype());
}

Tensor max(const Tensor& x, const ReduceOptions& options, SourceLine where) {
  return ops::extreme(ops::Call("max", {x}, where), ops::Statistic::max, x, options);
}

Tensor min(const Tensor& x, const ReduceOptions& options, SourceLine where) {
  return ops::extreme(ops::Call("min", {x}, where), ops::Statistic::min, x, options);
}

Tensor argmax(const Tensor& x, const ReduceOptions& options, SourceLine where) {
  return ops::extreme(ops::Call("argmax", {x}, where), ops::Statistic::argmax, x, options);
}

Tensor argmin(const Tensor& x, const ReduceOptions& options, SourceLine where) {
  const ops::Call call("argmin", {x}, where);
  const DType dtype = x.dtype() == DType::boolean ? DType::uint8 : x.dtype();
  ops::Formula formula;
  const ops::Value element = formula.read(stop_gradient(x));
  // Not every integer has a negative in its dtype, but flipping its bits reverses the order too.
  const Tensor reversed =
      formula.evaluate(call, is_floating(dtype) ? -element : formula.integer(-1) - element,
                       ops::layout_like(call, x, dtype));
  return ops::extreme(call, ops::Statistic::argmax, reversed, options);
}

Tensor sample_categorical(const Tensor& logits, SourceLine where) {
  const ops::Call call("sample_categorical", {logits}, where);
  ops::require_floating(call, logits);
  if (logits.shape().rank() == 0 || logits.shape()[-1] == 0) {
    call.reject(fmt::format("{} has no last axis with a class", to_string(logits.shape())));
  }
  // The largest logit after Gumbel noise is distributed as the softmax. A quarter of a step lifts
  // the uniform number off zero and cannot round it to one, so the noise is finite.
  ops::Formula formula;
  const ops::Value logit = formula.read(stop_gradient(logits));
  const ops::Value uniform = formula.uniform(random::next_draw(call.device(), where)) + 0x1p-26;
  const ops::Value noise = -compute(ops::Function::log, -compute(ops::Function::log, uniform));
  const Tensor noisy = formula.evaluate(call, logit + noise,
                                        ops::dense_layout(call, logits.shape(), DType::float32));
  return ops::extreme(call, ops::Statistic::argmax, noisy, {.axes = {-1}});
}

}  // namespace reprise
