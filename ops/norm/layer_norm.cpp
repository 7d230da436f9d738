// Layer norm, and RMS norm as layer norm about a mean of zero.

#include <fmt/format.h>

#include <limits>

#include "ops/base/operands.h"
#include "ops/base/precision.h"
#include "ops/formula/copy.h"
#include "ops/norm/affine.h"
#include "reprise/ops/norms.h"
#include "reprise/ops/reductions.h"
#include "reprise/ops/views.h"

namespace reprise {
namespace ops::norm {
namespace {

using OutputKind = Expression::Output::Kind;

struct RowOptions {
  int axes = 1;
  bool centered = true;
  double epsilon = 0;
};

Shape row_of(const Tensor& x, const RowOptions& options) {
  return Shape(std::span(x.shape().end() - options.axes, x.shape().end()));
}

Value row_mean(Value value, const Shape& row) {
  return 1 / static_cast<double>(Layout::dense(row).element_count()) *
         value.formula->row_sum(value);
}

// The forward node's outputs are the result, each row's scale and perhaps its mean.
std::vector<Tensor> layer_norm_gradients(const RowOptions& options, Affine affine,
                                         const Backward& back) {
  const Tensor& x = back.inputs[0];
  const Shape row = row_of(x, options);
  Formula formula;
  Value deviation = formula.read(x);
  if (options.centered) deviation = deviation - formula.read(back.outputs[2]);
  const Value scale = formula.read(back.outputs[1]);
  const Value normalized = deviation * scale;
  const Value given = formula.read(arranged(back.output_gradients[0], x.layout(), back.where));
  const Value weighted = affine.has_weight ? given * formula.read(affine.weight(back)) : given;
  const Value level = options.centered ? weighted - row_mean(weighted, row) : weighted;
  const Value of_x = (level - normalized * row_mean(weighted * normalized, row)) * scale;

  std::vector<Formula::Result> results{{of_x, x.layout()}};
  if (affine.weight_wanted(back)) {
    results.push_back({given * normalized, Layout::dense(row), OutputKind::column_sum});
  }
  if (affine.bias_wanted(back)) {
    results.push_back({given, Layout::dense(row), OutputKind::column_sum});
  }
  const std::vector<Tensor> parts = formula.evaluate_all(
      Call("gradient", {x}, back.where), IterationSpace::of_rows(x.shape(), options.axes), results);
  return affine.gradients(back, parts[0], affine.weight_wanted(back) ? parts[1] : Tensor(),
                          parts.back());
}

// All three tensors are dense.
Tensor in_one_pass(const Call& call, const Tensor& x, const Tensor& weight, const Tensor& bias,
                   const RowOptions& options) {
  const Shape row = row_of(x, options);
  Shape of_rows = x.shape();
  for (int axis = 1; axis <= options.axes; ++axis) of_rows[-axis] = 1;
  Formula formula;
  const Value element = formula.read(x);
  const Value mean = options.centered ? row_mean(element, row) : Value{};
  const Value deviation = options.centered ? element - mean : element;
  const Value scale =
      compute(Function::rsqrt, row_mean(deviation * deviation, row) + options.epsilon);
  std::vector<Formula::Result> results{
      {scale_and_shift(deviation, scale, weight, bias), x.layout()},
      {scale, Layout::dense(of_rows), OutputKind::per_row}};
  if (options.centered) results.push_back({mean, Layout::dense(of_rows), OutputKind::per_row});
  const auto rule = [options, affine = Affine::of(weight, bias)](const Backward& back) {
    return layer_norm_gradients(options, affine, back);
  };
  return formula.evaluate_all(call, IterationSpace::of_rows(x.shape(), options.axes), results, rule)
      .front();
}

// All steps are in float32, so that a narrow result is rounded once.
Tensor in_steps(const Call& call, const Tensor& x, const Tensor& weight, const Tensor& bias,
                const RowOptions& options) {
  const SourceLine where = call.label().where;
  ReduceOptions over_rows{.keep_axes = true};
  for (int axis = -options.axes; axis < 0; ++axis) over_rows.axes.push_back(axis);
  const auto term = [&](const Tensor& values) { return Term(values, where); };
  Tensor result = arranged(x, dense_layout(call, x.shape(), DType::float32), where);
  if (options.centered) result = term(result) - mean(result, over_rows, where);
  const Tensor variance = mean(term(result) * result, over_rows, where);
  result = term(result) * rsqrt(term(variance) + options.epsilon, where);
  if (weight.defined()) result = term(result) * weight;
  return bias.defined() ? term(result) + bias : result;
}

Tensor normalize_rows(std::string_view name, const Tensor& x, const Tensor& weight,
                      const Tensor& bias, const RowOptions& options, SourceLine where) {
  const Call call = start_call(name, x, {weight, bias}, options.epsilon, where);
  if (options.axes < 1 || options.axes > x.shape().rank()) {
    call.reject(fmt::format("it cannot normalize the last {} axes of {}", options.axes,
                            to_string(x.shape())));
  }
  const Shape row = row_of(x, options);
  check_parameter(call, "weight", weight, x, row);
  check_parameter(call, "bias", bias, x, row);

  // PyTorch's policy leaves RMS norm out.
  const DType dtype = options.centered ? widened(x.dtype()) : x.dtype();
  const Layout layout = dense_layout(call, x.shape(), dtype);
  const std::int64_t width = dense_layout(call, row, DType::float32).element_count();
  if (width == 0 || width > kLongestSummedRow) {
    const Scope scope(name);
    return arranged(in_steps(call, x, weight, bias, options), layout, where);
  }
  const auto dense = [&](const Tensor& parameter) {
    if (!parameter.defined()) return parameter;
    return arranged(parameter, Layout::dense(row, parameter.dtype()), where);
  };
  const Tensor input = arranged(x, layout, where);
  const Tensor scales = dense(weight);
  return in_one_pass(call, input, scales, dense(bias), options);
}

}  // namespace
}  // namespace ops::norm

Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias,
                  const LayerNormOptions& options, SourceLine where) {
  return ops::norm::normalize_rows(
      "layer_norm", x, weight, bias,
      {.axes = options.axes, .epsilon = options.epsilon.value_or(1e-5)}, where);
}

Tensor rms_norm(const Tensor& x, const Tensor& weight, const LayerNormOptions& options,
                SourceLine where) {
  const double epsilon = options.epsilon.value_or(std::numeric_limits<float>::epsilon());
  return ops::norm::normalize_rows("rms_norm", x, weight, {},
                                   {.axes = options.axes, .centered = false, .epsilon = epsilon},
                                   where);
}

}  // namespace reprise
