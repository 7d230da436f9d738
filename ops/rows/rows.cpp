#include "ops/rows/rows.h"

#include <fmt/format.h>

#include <limits>
#include <utility>

#include "base/layout.h"
#include "ops/base/operands.h"
#include "ops/base/precision.h"
#include "ops/formula/copy.h"
#include "ops/reduce/tabular.h"
#include "ops/view/pieces.h"
#include "reprise/ops/reductions.h"
#include "tensor/history.h"
#include "tensor/storage.h"
#include "tensor/view_base.h"

namespace reprise {
namespace ops {
namespace {

// Issues `op` from `inputs` to the gradient of the one operand that `back` is about.
template <class Settings>
std::vector<Tensor> pull_back(const Backward& back, const Settings& op,
                              const std::vector<Tensor>& inputs, GradientRule rule = {}) {
  const Layout layout = Layout::dense(back.inputs[0].shape(), back.inputs[0].dtype());
  return {Call("gradient", inputs, back.where).apply(make_op(op), inputs, layout, std::move(rule))};
}

// Of a `SoftmaxGradient`, for its inputs: the softmax `y`, and that one's gradient `g`.
std::vector<Tensor> softmax_second_order(const Softmax& op, const Backward& back) {
  const SourceLine where = back.where;
  const auto wide = [&](const Tensor& x) {
    return Term(x.dtype() == DType::float32 ? x : cast(x, DType::float32, where), where);
  };
  const auto row_sum = [&](const Term& x) {
    return wide(sum(x.tensor(), {.axes = {op.axis}, .keep_axes = true}, where));
  };
  const Term y = wide(back.inputs[0]);
  const Term g = wide(back.inputs[1]);
  const Term given = wide(back.output_gradients[0]);
  const Term weighted = wide(given * (op.logarithm ? wide(exp(y.tensor(), where)) : y));
  const Term total = row_sum(weighted);
  std::vector<Tensor> gradients(2);
  if (back.wanted[0]) {
    gradients[0] = op.logarithm ? -wide(weighted * row_sum(g))
                                : wide(given * (g - row_sum(wide(g * y)))) - g * total;
  }
  if (back.wanted[1]) gradients[1] = op.logarithm ? given - total : weighted - y * total;
  return gradients;
}

// Each direction is the other's gradient.
GradientRule cumulative_rule(const CumulativeSum& op) {
  return differentiable([op](const Backward& back) {
    const CumulativeSum reversed{.axis = op.axis, .from_the_end = !op.from_the_end};
    return pull_back(back, reversed, {back.output_gradients[0]}, cumulative_rule(reversed));
  });
}

double count_inputs(const Signature& signature) {
  return static_cast<double>(signature.inputs[0].element_count());
}

// The space of a softmax along `axis` as an elementwise node, if it is to be one.
std::optional<IterationSpace> fusible_space(int axis, const Tensor& x) {
  return space_of_reduced_rows(x, std::bitset<Dims::kMaxRank>().set(axis));
}

// A step expands it later.
template <class Settings>
Tensor issue_composite(const Call& call, const Settings& op, std::span<const Tensor> inputs,
                       const Layout& layout, GradientRule rule) {
  if (runtime::is_recording() || !fusible_space(op.axis, inputs[0])) {
    return call.apply(make_op(op), inputs, layout, std::move(rule));
  }
  std::vector<Tensor> plain(inputs.size());
  std::ranges::transform(inputs, plain.begin(), runtime::without_history);
  const Tensor made = op.expand(call, plain, {&layout, 1}).front();
  Tensor result =
      runtime::as_base(runtime::TensorAccess::make(runtime::TensorAccess::storage(made), layout));
  runtime::remember(Settings::kKind, call.label(), inputs, {&result, 1}, std::move(rule));
  return result;
}

Tensor softmax_slope(const Call& call, const Softmax& op, const Tensor& y, const Tensor& g,
                     DType dtype) {
  return issue_composite(
      call, SoftmaxGradient{.axis = op.axis, .logarithm = op.logarithm}, std::array{y, g},
      layout_like(call, y, dtype),
      differentiable([op](const Backward& next) { return softmax_second_order(op, next); }));
}

Tensor normalize(const Call& call, const Tensor& x, int axis, bool logarithm) {
  require_floating(call, x);
  const Softmax op{.axis = axis_of(call, x.shape(), axis), .logarithm = logarithm};
  const auto rule = [op](const Backward& back) {
    const Tensor& g = back.output_gradients[0];
    return std::vector{softmax_slope(Call("gradient", {g}, back.where), op, back.outputs[0], g,
                                     back.inputs[0].dtype())};
  };
  return issue_composite(call, op, {&x, 1}, layout_like(call, x, widened(x.dtype())),
                         differentiable(rule));
}

}  // namespace

RowLayout RowLayout::of(const Layout& layout, int axis) {
  Shape others = layout.shape;
  others[axis] = 1;
  return {.starts = collapse(others, {&layout.strides, 1}).front(),
          .length = layout.shape[axis],
          .stride = layout.strides[axis]};
}

bool RowLayout::divides_into_packs(int width) const {
  return stride == 1 && length % width == 0 && starts.inner_stride() % width == 0 &&
         starts.runs_start_at_multiples_of(width);
}

bool RowLayout::interleaved() const {
  return starts.count > 1 && starts.inner_stride() < stride;
}

std::vector<Tensor> Softmax::expand(const Call& call, std::span<const Tensor> inputs,
                                    std::span<const Layout> outputs) const {
  const std::optional<IterationSpace> space = fusible_space(axis, inputs[0]);
  if (!space) return {};
  Formula formula;
  const Value logit = formula.read(inputs[0]);
  const Value shifted = logit - formula.row_max(logit);
  const Value power = compute(Function::exp, shifted);
  const Value total = formula.row_sum(power);
  const Value result =
      logarithm ? shifted - compute(Function::log, total) : power * (formula.real(1) / total);
  return formula.evaluate_all(call, *space, {{result, outputs[0]}});
}

std::vector<Tensor> SoftmaxGradient::expand(const Call& call, std::span<const Tensor> inputs,
                                            std::span<const Layout> outputs) const {
  const Tensor& y = inputs[0];
  const std::optional<IterationSpace> space = fusible_space(axis, y);
  if (!space) return {};
  Tensor g = inputs[1];
  if (g.layout().strides[axis] > 1) g = arranged(g, y.layout(), call.label().where);
  Formula formula;
  const Value result = formula.read(y);
  const Value given = formula.read(g);
  const Value slope = logarithm ? given - compute(Function::exp, result) * formula.row_sum(given)
                                : result * (given - formula.row_sum(given * result));
  return formula.evaluate_all(call, *space, {{slope, outputs[0]}});
}

// For each logit: a comparison, a subtraction, an exponential, an addition and a division.
double Softmax::flops(const Signature& signature) {
  return 5 * count_inputs(signature);
}

double SoftmaxGradient::flops(const Signature& signature) {
  return 4 * count_inputs(signature);
}

double CumulativeSum::flops(const Signature& signature) {
  return count_inputs(signature);
}

double SelectLargest::flops(const Signature& signature) {
  return count_inputs(signature);
}

}  // namespace ops

Tensor softmax(const Tensor& x, int axis, SourceLine where) {
  return ops::normalize(ops::Call("softmax", {x}, where), x, axis, false);
}

Tensor softmax_gradient(const Tensor& result, const Tensor& result_gradient, int axis,
                        SourceLine where) {
  const ops::Call call("softmax_gradient", {result, result_gradient}, where);
  ops::require_floating(call, result);
  ops::require_same_dtype(call, result, result_gradient);
  if (result.shape() != result_gradient.shape()) {
    call.reject(fmt::format("the gradient of {} cannot be {}", to_string(result.shape()),
                            to_string(result_gradient.shape())));
  }
  return ops::softmax_slope(call, {.axis = ops::axis_of(call, result.shape(), axis)}, result,
                            result_gradient, result.dtype());
}

Tensor log_softmax(const Tensor& x, int axis, SourceLine where) {
  return ops::normalize(ops::Call("log_softmax", {x}, where), x, axis, true);
}

Tensor cumsum(const Tensor& x, int axis, SourceLine where) {
  const ops::Call call("cumsum", {x}, where);
  const ops::CumulativeSum op{.axis = ops::axis_of(call, x.shape(), axis)};
  const Tensor input =
      is_floating(x.dtype()) || x.dtype() == DType::int64 ? x : ops::copy(call, x, DType::int64);
  return call.apply(ops::make_op(op), {&input, 1},
                    ops::dense_layout(call, x.shape(), ops::widened(input.dtype())),
                    ops::cumulative_rule(op));
}

TopK top_k(const Tensor& x, std::int64_t k, int axis, SourceLine where) {
  const ops::Call call("top_k", {x}, where);
  const int along = ops::axis_of(call, x.shape(), axis);
  Shape shape = x.shape();
  const auto row = [&] { return fmt::format("axis {} of {}", along, to_string(x.shape())); };
  if (k < 0 || k > shape[along]) {
    call.reject(fmt::format("k must be from 0 to the size of {}, not {}", row(), k));
  }
  if (shape[along] > std::numeric_limits<std::int32_t>::max()) {
    call.reject(fmt::format("{} must be shorter than 2^31", row()));
  }
  shape[along] = k;
  const auto rule = [along](const ops::Backward& back) {
    return ops::pull_back(back, ops::SelectLargestGradient{.axis = along},
                          {back.output_gradients[0], back.outputs[1]});
  };
  const std::vector layouts{ops::dense_layout(call, shape, x.dtype()),
                            ops::dense_layout(call, shape, DType::int64)};
  const std::vector<Tensor> results =
      call.apply(ops::make_op(ops::SelectLargest{.axis = along}), {&x, 1}, layouts, rule);
  return {.values = results[0], .indices = results[1]};
}

}  // namespace reprise
