#include "ops/norm/layer_norm.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>

#include "ops/elementwise/copy.h"
#include "ops/kernel/operands.h"
#include "ops/kernel/precision.h"
#include "reprise/ops/norms.h"
#include "reprise/ops/views.h"

namespace reprise {
namespace ops::norm {
namespace {

std::vector<Tensor> layer_norm_gradients(const LayerNorm& op, const Shape& row,
                                         const Backward& back) {
  const Tensor& x = back.inputs[0];
  const Layout layout = Layout::dense(x.shape(), x.dtype());
  std::vector inputs{x, arranged(back.output_gradients[0], layout, back.where), back.outputs[1]};
  const LayerNormGradient gradient{
      .width = op.width,
      .centered = op.centered,
      .affine = Affine::append(inputs, op.affine.weight(back), {}, back.where)};
  std::vector outputs{layout};
  if (op.affine.weight_wanted(back)) outputs.resize(2, Layout::dense(row));
  if (op.affine.bias_wanted(back)) outputs.resize(3, Layout::dense(row));
  std::vector<Tensor> results =
      Call("gradient", inputs, back.where).apply(make_op(gradient), inputs, outputs);
  results.resize(3);
  return op.affine.gradients(back, results[0], results[1], results[2]);
}

struct RowOptions {
  int axes = 1;
  bool centered = true;
  double epsilon = 0;
};

Tensor normalize_rows(std::string_view name, const Tensor& x, const Tensor& weight,
                      const Tensor& bias, const RowOptions& options, SourceLine where) {
  const Call call = start_call(name, x, {weight, bias}, options.epsilon, where);
  if (options.axes < 1 || options.axes > x.shape().rank()) {
    call.reject(fmt::format("it cannot normalize the last {} axes of {}", options.axes,
                            to_string(x.shape())));
  }
  const Shape row(std::span(x.shape().end() - options.axes, x.shape().end()));
  check_parameter(call, "weight", weight, x, row);
  check_parameter(call, "bias", bias, x, row);

  // PyTorch's policy leaves RMS norm out.
  const DType dtype = options.centered ? widened(x.dtype()) : x.dtype();
  const Layout layout = dense_layout(call, x.shape(), dtype);
  std::vector inputs{arranged(x, layout, where)};
  const LayerNorm op{.width = dense_layout(call, row, DType::float32).element_count(),
                     .centered = options.centered,
                     .epsilon = static_cast<float>(options.epsilon),
                     .affine = Affine::append(inputs, weight, bias, where)};
  const std::int64_t rows = layout.element_count() / std::max<std::int64_t>(op.width, 1);
  const auto rule = [op, row](const Backward& back) { return layer_norm_gradients(op, row, back); };
  return call.apply(make_op(op), inputs, std::array{layout, Layout::dense({rows, 2})}, rule)
      .front();
}

}  // namespace

double LayerNorm::flops(const Signature& signature) const {
  return (centered ? 7 : 4) * static_cast<double>(signature.inputs[0].element_count());
}

double LayerNormGradient::flops(const Signature& signature) const {
  return (centered ? 13 : 9) * static_cast<double>(signature.inputs[0].element_count());
}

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

Tensor group_norm(const Tensor& x, std::int64_t groups, const Tensor& weight, const Tensor& bias,
                  double epsilon, SourceLine where) {
  namespace norm = ops::norm;
  const ops::Call call = norm::start_call("group_norm", x, {weight, bias}, epsilon, where);
  const std::int64_t channels = norm::channels_of(call, x);
  if (groups < 1 || channels % groups != 0) {
    call.reject(fmt::format("{} groups do not divide the {} channels of {}", groups, channels,
                            to_string(x.shape())));
  }
  norm::check_parameter(call, "weight", weight, x, {channels});
  norm::check_parameter(call, "bias", bias, x, {channels});

  const Scope scope("group_norm");
  // All steps are in float32, so that a narrow result is rounded once.
  const Layout wide = ops::dense_layout(call, x.shape(), DType::float32);
  const std::int64_t batch = x.shape()[0];
  const std::int64_t width = wide.element_count() / std::max<std::int64_t>(batch, 1) / groups;
  const Tensor rows = reshape(ops::arranged(x, wide, where), {batch, groups, width}, where);
  Tensor result = reshape(layer_norm(rows, {}, {}, {.epsilon = epsilon}, where), x.shape(), where);

  Shape column{channels};
  while (column.rank() + 1 < x.shape().rank()) column.push_back(1);
  const auto per_channel = [&](const Tensor& parameter) {
    return Term(reshape(norm::dense_float32(parameter, where), column, where), where);
  };
  if (weight.defined()) result = Term(result, where) * per_channel(weight);
  if (bias.defined()) result = Term(result, where) + per_channel(bias);
  return ops::arranged(result, Layout::dense(x.shape(), ops::widened(x.dtype())), where);
}

}  // namespace reprise
