#include "ops/norm/batch_norm.h"

#include <fmt/format.h>

#include <array>

#include "ops/elementwise/copy.h"
#include "ops/kernel/operands.h"
#include "ops/norm/channels.h"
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

// With fixed statistics each element only has its channel's slope.
Tensor inference_gradient(const Call& call, const BatchNorm& op, const Backward& back) {
  const Layout& layout = back.inputs[0].layout();
  Shape column{layout.shape[1]};
  while (column.rank() + 1 < layout.shape.rank()) column.push_back(1);
  Formula formula;
  const auto per_channel = [&](const Tensor& values) {
    return formula.read(values.view(Layout::dense(column), 0, back.where));
  };
  Value value = formula.read(back.output_gradients[0]);
  value = value / compute(Function::sqrt, per_channel(back.inputs[2]) + op.epsilon);
  if (op.affine.has_weight) value = value * per_channel(op.affine.weight(back));
  return formula.evaluate(call, value, layout);
}

std::vector<Tensor> batch_norm_gradients(const BatchNorm& op, bool training, const Backward& back) {
  const Tensor& x = back.inputs[0];
  const Call call("gradient", {x}, back.where);
  Tensor of_x;
  if (!training && back.wanted[0]) of_x = inference_gradient(call, op, back);
  if (!training && !op.affine.weight_wanted(back) && !op.affine.bias_wanted(back)) return {of_x};

  std::vector inputs{x, arranged(back.output_gradients[0], x.layout(), back.where), back.inputs[1],
                     back.inputs[2]};
  const Layout per_channel = Layout::dense({x.shape()[1]});
  const std::vector<Tensor> sums = Call("sums", {x}, back.where)
                                       .apply(make_op(BatchNormSums{.epsilon = op.epsilon}), inputs,
                                              std::array{per_channel, per_channel});
  if (training && back.wanted[0]) {
    inputs.insert(inputs.end(), sums.begin(), sums.end());
    const Affine affine = Affine::append(inputs, op.affine.weight(back), {}, back.where);
    of_x = call.apply(make_op(BatchNormGradient{.epsilon = op.epsilon, .affine = affine}), inputs,
                      x.layout());
  }
  return op.affine.gradients(back, of_x, sums[0], sums[1]);
}

double count_elements(const Signature& signature) {
  return static_cast<double>(signature.inputs[0].element_count());
}

}  // namespace

double BatchStatistics::flops(const Signature& signature) {
  return 4 * count_elements(signature);
}

double BatchNorm::flops(const Signature& signature) {
  return 3 * count_elements(signature);
}

double BatchNormSums::flops(const Signature& signature) {
  return 4 * count_elements(signature);
}

double BatchNormGradient::flops(const Signature& signature) {
  return 5 * count_elements(signature);
}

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
  std::vector inputs{ops::arranged(x, layout, where)};
  const norm::Statistics statistics =
      options.training ? norm::measure(inputs[0], running, options.momentum, where) : running;
  inputs.push_back(norm::dense_float32(stop_gradient(statistics.mean), where));
  inputs.push_back(norm::dense_float32(stop_gradient(statistics.variance), where));
  const norm::BatchNorm op{.epsilon = static_cast<float>(options.epsilon),
                           .affine = norm::Affine::append(inputs, weight, bias, where)};
  return call.apply(ops::make_op(op), inputs, layout,
                    [op, training = options.training](const ops::Backward& back) {
                      return norm::batch_norm_gradients(op, training, back);
                    });
}

}  // namespace reprise
