// Batch norm is a sum for each channel and then a pass over the elements, in either direction.

#include <fmt/format.h>

#include <cmath>

#include "ops/base/operands.h"
#include "ops/formula/copy.h"
#include "ops/norm/affine.h"
#include "ops/norm/statistics.h"
#include "reprise/gradients.h"
#include "reprise/ops/norms.h"

namespace reprise {
namespace ops::norm {
namespace {

struct Statistics {
  Tensor mean;
  Tensor variance;
};

void check_running(const Call& call, const Tensor& x, const Statistics& running, bool training) {
  if (running.mean.defined() != running.variance.defined()) {
    call.reject("it takes both running statistics or neither");
  }
  if (!running.mean.defined()) {
    if (!training) call.reject("outside training it needs the running statistics");
    return;
  }
  for (const Tensor& statistic : {running.mean, running.variance}) {
    if (statistic.dtype() != DType::float32 || statistic.shape() != Shape{x.shape()[1]}) {
      call.reject(fmt::format("for {} the running statistics must be float32[{}], not {}",
                              to_string(x.shape()), x.shape()[1], to_string(statistic.layout())));
    }
  }
}

void check_writable(const Call& call, const Statistics& running,
                    std::initializer_list<Tensor> others) {
  require_distinct_elements(call, running.mean);
  require_distinct_elements(call, running.variance);
  bool overlaps = runtime::overlap(running.mean, running.variance);
  for (const Tensor& other : others) {
    if (!other.defined()) continue;
    overlaps = overlaps || runtime::overlap(running.mean, other) ||
               runtime::overlap(running.variance, other);
  }
  if (overlaps) call.reject("it writes the running statistics, so each needs memory of its own");
}

// This node leaves no history: the gradient rule of the next one covers the path through it.
Statistics measure(const Tensor& x, const Statistics& running, double momentum, SourceLine where) {
  const Call call("batch_norm_statistics", {x}, where);
  const Layout layout = Layout::dense({x.shape()[1]});
  std::vector inputs{x};
  std::vector outputs{call.allocate(layout), call.allocate(layout)};
  if (running.mean.defined() && x.layout().element_count() > 0) {
    inputs.insert(inputs.end(), {running.mean, running.variance});
    outputs.insert(outputs.end(), {running.mean, running.variance});
  }
  call.apply_in_place(make_op(BatchStatistics{.momentum = static_cast<float>(momentum)}), inputs,
                      outputs);
  return {.mean = outputs[0], .variance = outputs[1]};
}

/// The terms of both directions, from the first three inputs of the forward node.
struct Normalization {
  Value deviation;
  Value scale;

  Normalization(Formula& formula, std::span<const Tensor> inputs, double epsilon) {
    const Value element = formula.read(inputs[0]);
    deviation = element - formula.read(inputs[1]);
    scale = compute(Function::rsqrt, formula.read(inputs[2]) + epsilon);
  }
};

// Of the weight and of the bias.
std::vector<Tensor> parameter_gradients(double epsilon, const Backward& back,
                                        const Tensor& upstream) {
  const Shape& shape = back.inputs[0].shape();
  IterationSpace space{.shape = shape, .order = {0}, .column_axes = 1};
  for (int axis = 2; axis < shape.rank(); ++axis) space.order.push_back(axis);
  space.order.push_back(1);
  Formula formula;
  const auto [deviation, scale] = Normalization(formula, back.inputs, epsilon);
  const Value given = formula.read(upstream);
  const Layout layout = Layout::dense(back.inputs[1].shape());
  constexpr auto kSum = Expression::Output::Kind::column_sum;
  return formula.evaluate_all(Call("sums", back.output_gradients, back.where), space,
                              {{given * (deviation * scale), layout, kSum}, {given, layout, kSum}});
}

std::vector<Tensor> batch_norm_gradients(const BatchNormOptions& options, Affine affine,
                                         const Backward& back) {
  const Tensor& x = back.inputs[0];
  const bool needs_sums =
      options.training || affine.weight_wanted(back) || affine.bias_wanted(back);
  Tensor upstream = back.output_gradients[0];
  if (upstream.layout().strides[1] > 1) upstream = arranged(upstream, x.layout(), back.where);
  const auto sums =
      needs_sums ? parameter_gradients(options.epsilon, back, upstream) : std::vector<Tensor>(2);
  if (!back.wanted[0]) return affine.gradients(back, {}, sums[0], sums[1]);

  Formula formula;
  const auto [deviation, scale] = Normalization(formula, back.inputs, options.epsilon);
  const Value gain = affine.has_weight ? scale * formula.read(affine.weight(back)) : scale;
  Value value = formula.read(upstream) * gain;
  if (options.training) {
    const double share = 1 / static_cast<double>(ChannelMatrix::of(x.layout()).rows);
    const Value each = share * gain;
    const Value slope = each * scale * formula.read(sums[0]);
    const Value shift = each * formula.read(sums[1]);
    value = value - (deviation * slope + shift);
  }
  const Tensor of_x = formula.evaluate(Call("gradient", {x}, back.where), value, x.layout());
  return affine.gradients(back, of_x, sums[0], sums[1]);
}

}  // namespace
}  // namespace ops::norm

Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_variance,
                  const Tensor& weight, const Tensor& bias, const BatchNormOptions& options,
                  SourceLine where) {
  namespace norm = ops::norm;
  const ops::Call call = norm::start_call(
      "batch_norm", x, {running_mean, running_variance, weight, bias}, options.epsilon, where);
  const Shape channels{norm::channels_of(call, x)};
  norm::check_parameter(call, "weight", weight, x, channels);
  norm::check_parameter(call, "bias", bias, x, channels);
  const norm::Statistics running{.mean = running_mean, .variance = running_variance};
  norm::check_running(call, x, running, options.training);
  if (options.training) {
    if (std::isnan(options.momentum) || options.momentum < 0 || options.momentum > 1) {
      call.reject(fmt::format("momentum must be from 0 to 1, not {}", options.momentum));
    }
    if (norm::ChannelMatrix::of(x.layout()).rows == 1) {
      call.reject(fmt::format("training needs more than one value for each channel, and {} has one",
                              to_string(x.shape())));
    }
    if (running_mean.defined()) norm::check_writable(call, running, {x, weight, bias});
  }

  const Layout layout = ops::channels_last_layout(call, x.shape(), x.dtype());
  const Tensor input = ops::arranged(x, layout, where);
  const norm::Statistics statistics =
      options.training ? norm::measure(input, running, options.momentum, where) : running;
  const auto column = [&](const Tensor& values) { return norm::per_channel(values, x, where); };
  const std::vector inputs{input, column(stop_gradient(statistics.mean)),
                           column(stop_gradient(statistics.variance))};
  ops::Formula formula;
  const auto [deviation, scale] = norm::Normalization(formula, inputs, options.epsilon);
  const auto rule = [options, affine = norm::Affine::of(weight, bias)](const ops::Backward& back) {
    return norm::batch_norm_gradients(options, affine, back);
  };
  return formula.evaluate(
      call, norm::scale_and_shift(deviation, scale, column(weight), column(bias)), layout, rule);
}

}  // namespace reprise
