#include "ops/rows/rows.h"

#include <fmt/format.h>

#include <limits>
#include <utility>

#include "base/layout.h"
#include "ops/base/operands.h"
#include "ops/base/precision.h"
#include "ops/formula/copy.h"
#include "ops/reduce/tabular.h"
#include "reprise/ops/reductions.h"

namespace reprise {
namespace ops {
namespace {

int axis_of(const Call& call, const Tensor& x, int axis) {
  return call.guard([&] { return resolve_axis(axis, x.shape()); });
}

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

// The space of a softmax as an elementwise node, if it is to be one.
std::optional<IterationSpace> fusible_space(const Softmax& op, const Tensor& x) {
  return space_of_reduced_rows(x, std::bitset<Dims::kMaxRank>().set(op.axis));
}

std::vector<Tensor> softmax_gradients(const Softmax& op, const Backward& back) {
  const GradientRule again =
      differentiable([op](const Backward& next) { return softmax_second_order(op, next); });
  const Tensor& y = back.outputs[0];
  Tensor g = back.output_gradients[0];
  const Call call("gradient", {g}, back.where);
  const Layout layout = layout_like(call, y, back.inputs[0].dtype());
  const std::optional<IterationSpace> space = fusible_space(op, y);
  if (!space) {
    const SoftmaxGradient gradient{.axis = op.axis, .logarithm = op.logarithm};
    return {call.apply(make_op(gradient), std::array{y, g}, layout, again)};
  }
  if (g.layout().strides[op.axis] > 1) g = arranged(g, y.layout(), back.where);
  Formula formula;
  const Value result = formula.read(y);
  const Value given = formula.read(g);
  const Value slope = op.logarithm ? given - compute(Function::exp, result) * formula.row_sum(given)
                                   : result * (given - formula.row_sum(given * result));
  return formula.evaluate_all(call, *space, {{slope, layout}}, again);
}

Tensor normalize(const Call& call, const Tensor& x, int axis, bool logarithm) {
  require_floating(call, x);
  const Softmax op{.axis = axis_of(call, x, axis), .logarithm = logarithm};
  const GradientRule rule =
      differentiable([op](const Backward& back) { return softmax_gradients(op, back); });
  const Layout layout = layout_like(call, x, widened(x.dtype()));
  const std::optional<IterationSpace> space = fusible_space(op, x);
  if (!space) return call.apply(make_op(op), {&x, 1}, layout, rule);
  Formula formula;
  const Value logit = formula.read(x);
  const Value shifted = logit - formula.row_max(logit);
  const Value power = compute(Function::exp, shifted);
  const Value total = formula.row_sum(power);
  const Value result =
      logarithm ? shifted - compute(Function::log, total) : power * (formula.real(1) / total);
  return formula.evaluate_all(call, *space, {{result, layout}}, rule).front();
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

Tensor log_softmax(const Tensor& x, int axis, SourceLine where) {
  return ops::normalize(ops::Call("log_softmax", {x}, where), x, axis, true);
}

Tensor cumsum(const Tensor& x, int axis, SourceLine where) {
  const ops::Call call("cumsum", {x}, where);
  const ops::CumulativeSum op{.axis = ops::axis_of(call, x, axis)};
  const Tensor input =
      is_floating(x.dtype()) || x.dtype() == DType::int64 ? x : ops::copy(call, x, DType::int64);
  return call.apply(ops::make_op(op), {&input, 1},
                    ops::dense_layout(call, x.shape(), ops::widened(input.dtype())),
                    ops::cumulative_rule(op));
}

TopK top_k(const Tensor& x, std::int64_t k, int axis, SourceLine where) {
  const ops::Call call("top_k", {x}, where);
  const int along = ops::axis_of(call, x, axis);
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
