// Losses that compare each element with its own target.

#include <fmt/format.h>

#include <array>

#include "ops/base/operands.h"
#include "ops/elementwise/binary.h"
#include "reprise/ops/losses.h"
#include "reprise/ops/reductions.h"

namespace reprise {
namespace ops {
namespace {

using OfPair = Value (*)(Value x, Value target);

struct PointwiseLoss {
  std::string_view name;
  OfPair value = nullptr;
  std::array<OfPair, 2> slopes{};  ///< With respect to `x` and to the target.
};

// In this form no exponential overflows.
Value binary_cross_entropy(Value x, Value target) {
  const Value tail = compute(Function::log1p, compute(Function::exp, -compute(Function::abs, x)));
  return (1 - target) * x - minimum(x, zero_like(x)) + tail;
}

constexpr PointwiseLoss kBinaryCrossEntropy{
    .name = "binary_cross_entropy_with_logits",
    .value = binary_cross_entropy,
    .slopes = {[](Value x, Value target) { return compute(Function::sigmoid, x) - target; },
               [](Value x, Value) { return -x; }}};

Value squared_difference(Value x, Value target) {
  const Value difference = x - target;
  return difference * difference;
}

constexpr PointwiseLoss kSquaredError{
    .name = "squared_error",
    .value = squared_difference,
    .slopes = {[](Value x, Value target) { return 2 * (x - target); },
               [](Value x, Value target) { return 2 * (target - x); }}};

Value of_pair(OfPair function, Formula& formula, std::span<const Tensor> operands) {
  const Value x = formula.read(operands[0]);
  return function(x, formula.read(operands[1]));
}

GradientRule rule_of(const PointwiseLoss& loss) {
  return [&loss](const Backward& back) {
    std::vector<Tensor> gradients(2);
    for (std::size_t input = 0; input < gradients.size(); ++input) {
      if (!back.wanted[input]) continue;
      const Call call(input == 0 ? "gradient" : "target_gradient", back.output_gradients,
                      back.where);
      Formula formula;
      const Value slope = of_pair(loss.slopes[input], formula, back.inputs);
      gradients[input] = gradient_of(call, formula.read(back.output_gradients[0]) * slope,
                                     back.inputs[input], back);
    }
    return gradients;
  };
}

Tensor measure(const PointwiseLoss& loss, const Tensor& x, const Tensor& targets,
               Reduction reduction, SourceLine where) {
  const std::array operands{x, targets};
  const Call call(loss.name, operands, where);
  require_floating(call, x);
  require_floating(call, targets);
  if (x.shape() != targets.shape()) {
    call.reject(fmt::format("the targets must have the shape {}, not {}", to_string(x.shape()),
                            to_string(targets.shape())));
  }
  Formula formula;
  Tensor each = formula.evaluate(call, of_pair(loss.value, formula, operands),
                                 layout_like(call, operands, x.shape(), DType::float32),
                                 differentiable(rule_of(loss)));
  if (reduction == Reduction::none) return each;
  return reduction == Reduction::sum ? sum(each, {}, where) : mean(each, {}, where);
}

}  // namespace
}  // namespace ops

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& targets,
                                        Reduction reduction, SourceLine where) {
  return ops::measure(ops::kBinaryCrossEntropy, logits, targets, reduction, where);
}

Tensor squared_error(const Tensor& x, const Tensor& targets, Reduction reduction,
                     SourceLine where) {
  return ops::measure(ops::kSquaredError, x, targets, reduction, where);
}

}  // namespace reprise
