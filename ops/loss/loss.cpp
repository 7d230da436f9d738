#include "ops/loss/loss.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/element.h"
#include "device/device_state.h"
#include "ops/base/operands.h"
#include "reprise/ops/elementwise.h"
#include "reprise/ops/losses.h"
#include "reprise/ops/reductions.h"
#include "reprise/ops/views.h"

namespace reprise {
namespace ops {
namespace {

/// Up to this many classes, the gradient computes each row's normalizer again. That costs little,
/// and the backward pass then need not wait for the loss.
constexpr std::int64_t kShortRowClasses = 256;

// Checks both, and gives them as [rows, classes] and [rows]. Logits that have their channels last
// are not copied.
std::array<Tensor, 2> as_rows(const Call& call, const Tensor& logits, const Tensor& labels) {
  require_floating(call, logits);
  if (labels.dtype() != DType::int32 && labels.dtype() != DType::int64) {
    call.reject(fmt::format("labels must be int32 or int64, not {}", to_string(labels.dtype())));
  }
  std::vector<int> axes;
  Shape places;
  for (int axis = 0; axis < logits.shape().rank(); ++axis) {
    if (axis == 1) continue;
    axes.push_back(axis);
    places.push_back(logits.shape()[axis]);
  }
  if (logits.shape().rank() < 2 || labels.shape() != places) {
    call.reject(
        fmt::format("it takes logits [batch, classes, ...] and labels [batch, ...], not {} and {}",
                    to_string(logits.shape()), to_string(labels.shape())));
  }
  if (places.rank() == 1) return {logits, labels};
  axes.push_back(1);
  const SourceLine where = call.label().where;
  const std::int64_t rows = labels.layout().element_count();
  return {reshape(permute(logits, axes, where), {rows, logits.shape()[1]}, where),
          reshape(labels, {rows}, where)};
}

std::vector<Tensor> cross_entropy_gradients(const CrossEntropy& op, const Backward& back) {
  const Tensor& logits = back.inputs[0];
  std::vector inputs{logits, back.inputs[1], back.output_gradients[0]};
  if (back.outputs.size() == 2) inputs.push_back(back.outputs[1]);
  const Call call("gradient", inputs, back.where);
  const Layout layout = Layout::dense(logits.shape(), logits.dtype());
  const CrossEntropyGradient gradient{.options = op.options, .site = op.site};
  return {call.apply(make_op(gradient), inputs, layout), Tensor()};
}

Tensor with_soft_labels(const Call& call, const Tensor& logits, const Tensor& labels,
                        const CrossEntropyOptions& options) {
  require_floating(call, logits);
  if (logits.shape().rank() < 2 || labels.shape() != logits.shape()) {
    call.reject(fmt::format(
        "labels must be int32 or int64, not {}, unless they are probabilities in the shape of "
        "logits [batch, classes, ...], but they are {} for {}",
        to_string(labels.dtype()), to_string(labels.shape()), to_string(logits.shape())));
  }
  if (options.ignore_index >= 0) call.reject("soft labels have no index to ignore");
  const Scope scope("cross_entropy");
  const SourceLine where = call.label().where;
  const auto wide = [&](const Tensor& x) {
    return x.dtype() == DType::float32 ? x : cast(x, DType::float32, where);
  };
  Term weights(wide(labels), where);
  if (const double smoothing = options.label_smoothing; smoothing > 0) {
    const double even = smoothing / static_cast<double>(logits.shape()[1]);
    weights = {Term(weights * (1 - smoothing), where) + even, where};
  }
  const Tensor terms = weights * log_softmax(wide(logits), 1, where);
  Tensor each = -Term(sum(terms, {.axes = {1}}, where), where);
  if (options.reduction == Reduction::none) return each;
  return options.reduction == Reduction::sum ? sum(each, {}, where) : mean(each, {}, where);
}

double count_logits(const Signature& signature) {
  return static_cast<double>(signature.inputs[0].element_count());
}

}  // namespace

// The order of a row's sum follows its alignment.
bool CrossEntropy::takes(const Device& device, const Signature& signature) {
  return !device.impl().deterministic() && signature.inputs[0].strides[1] == 1 &&
         std::ranges::all_of(signature.outputs, &Layout::is_dense);
}

bool CrossEntropyGradient::takes(const Device& device, const Signature& signature) {
  return !device.impl().deterministic() && signature.inputs[0].strides[1] == 1 &&
         signature.outputs[0].strides[1] == 1 &&
         std::ranges::all_of(std::span(signature.inputs).subspan(3), &Layout::is_dense) &&
         std::ranges::all_of(std::span(signature.outputs).subspan(1), &Layout::is_dense);
}

// For each logit: a comparison, a subtraction, an exponential and an addition.
double CrossEntropy::flops(const Signature& signature) {
  return 4 * count_logits(signature);
}

double CrossEntropyGradient::flops(const Signature& signature) {
  return (signature.inputs.size() == 4 ? 4 : 8) * count_logits(signature);
}

double Accuracy::flops(const Signature& signature) {
  return count_logits(signature);
}

}  // namespace ops

Tensor cross_entropy(const Tensor& logits, const Tensor& labels, const CrossEntropyOptions& options,
                     SourceLine where) {
  const ops::Call call("cross_entropy", {logits, labels}, where);
  const double smoothing = options.label_smoothing;
  if (std::isnan(smoothing) || smoothing < 0 || smoothing > 1) {
    call.reject(fmt::format("the label smoothing must be from 0 to 1, not {}", smoothing));
  }
  if (is_floating(labels.dtype())) return ops::with_soft_labels(call, logits, labels, options);
  const std::array inputs = ops::as_rows(call, logits, labels);
  std::vector outputs{
      Layout::dense(options.reduction == Reduction::none ? inputs[1].shape() : Shape{})};
  if (logits.shape()[1] > ops::kShortRowClasses) {
    outputs.push_back(Layout::dense({inputs[0].shape()[0], 2}));
  }
  const ops::CrossEntropy op{.options = options,
                             .site = ops::index_site("cross_entropy", call.label(), "label")};
  const auto rule = [op](const ops::Backward& back) {
    return ops::cross_entropy_gradients(op, back);
  };
  const Tensor loss = call.apply(ops::make_op(op), inputs, outputs, rule).front();
  return options.reduction == Reduction::none ? reshape(loss, labels.shape(), where) : loss;
}

Tensor accuracy(const Tensor& logits, const Tensor& labels, SourceLine where) {
  const ops::Call call("accuracy", {logits, labels}, where);
  const ops::Accuracy op{.site = ops::index_site("accuracy", call.label(), "label")};
  return call.apply(ops::make_op(op), ops::as_rows(call, logits, labels), Layout::dense({}));
}

}  // namespace reprise
