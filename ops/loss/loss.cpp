#include "ops/loss/loss.h"

#include <fmt/format.h>

#include <array>
#include <cmath>

#include "ops/kernel/operands.h"
#include "reprise/ops/losses.h"

namespace reprise {
namespace ops {
namespace {

/// Up to this many classes, the gradient computes each row's normalizer again. That costs little,
/// and the backward pass then need not wait for the loss.
constexpr std::int64_t kShortRowClasses = 256;

void check_classification(const Call& call, const Tensor& logits, const Tensor& labels) {
  require_floating(call, logits);
  if (labels.dtype() != DType::int32 && labels.dtype() != DType::int64) {
    call.reject(fmt::format("labels must be int32 or int64, not {}", to_string(labels.dtype())));
  }
  if (logits.shape().rank() != 2 || labels.shape() != Shape{logits.shape()[0]}) {
    call.reject(fmt::format("it takes logits [rows, classes] and labels [rows], not {} and {}",
                            to_string(logits.shape()), to_string(labels.shape())));
  }
}

std::vector<Tensor> cross_entropy_gradients(const CrossEntropyOptions& options,
                                            const Backward& back) {
  const Tensor& logits = back.inputs[0];
  std::vector inputs{logits, back.inputs[1], back.output_gradients[0]};
  if (back.outputs.size() == 2) inputs.push_back(back.outputs[1]);
  const Call call("gradient", inputs, back.where);
  const Layout layout = Layout::dense(logits.shape(), logits.dtype());
  return {call.apply(make_op(CrossEntropyGradient{options}), inputs, layout), Tensor()};
}

double count_logits(const Signature& signature) {
  return static_cast<double>(signature.inputs[0].element_count());
}

}  // namespace

// For each logit: a comparison, a subtraction, an exponential and an addition.
double CrossEntropy::flops(const Signature& signature) {
  return 4 * count_logits(signature);
}

double CrossEntropyGradient::flops(const Signature& signature) {
  return 4 * count_logits(signature);
}

double Accuracy::flops(const Signature& signature) {
  return count_logits(signature);
}

}  // namespace ops

Tensor cross_entropy(const Tensor& logits, const Tensor& labels, const CrossEntropyOptions& options,
                     SourceLine where) {
  const std::array inputs{logits, labels};
  const ops::Call call("cross_entropy", inputs, where);
  ops::check_classification(call, logits, labels);
  const double smoothing = options.label_smoothing;
  if (std::isnan(smoothing) || smoothing < 0 || smoothing > 1) {
    call.reject(fmt::format("the label smoothing must be from 0 to 1, not {}", smoothing));
  }
  std::vector outputs{
      Layout::dense(options.reduction == Reduction::none ? labels.shape() : Shape{})};
  if (logits.shape()[1] > ops::kShortRowClasses) {
    outputs.push_back(Layout::dense({logits.shape()[0], 2}));
  }
  const auto rule = [options](const ops::Backward& back) {
    return ops::cross_entropy_gradients(options, back);
  };
  return call.apply(ops::make_op(ops::CrossEntropy{options}), inputs, outputs, rule).front();
}

Tensor accuracy(const Tensor& logits, const Tensor& labels, SourceLine where) {
  const std::array inputs{logits, labels};
  const ops::Call call("accuracy", inputs, where);
  ops::check_classification(call, logits, labels);
  return call.apply(ops::make_op(ops::Accuracy{}), inputs, Layout::dense({}));
}

}  // namespace reprise
