#include "ops/elementwise/formula.h"
#include "ops/kernel/operands.h"
#include "reprise/error.h"
#include "reprise/ops/elementwise.h"

namespace reprise {
namespace ops {
namespace {

/// What a derivative reads beside the gradient. The output is the better choice, since the next op
/// usually keeps it anyway.
enum class Saved : std::uint8_t { nothing, input, output };

struct Unary {
  Function function;
  Saved saved = Saved::output;
  Value (*derivative)(Value gradient, Value saved) = nullptr;
  Value (*for_integers)(Value x) = nullptr;
};

Value relu_derivative(Value gradient, Value y) {
  const Value zero = y.formula->real(0);
  return compute(Function::select, compute(Function::less_equal, y, zero), zero, gradient);
}

Value relu_of_integer(Value x) {
  Formula& formula = *x.formula;
  return formula.apply(Function::clamp_integer,
                       {x, formula.integer(0), formula.integer(range_of(DType::int64).highest)});
}

constexpr Unary kNegate{.function = Function::negate,
                        .saved = Saved::nothing,
                        .derivative = [](Value g, Value) { return -g; },
                        .for_integers = [](Value x) { return -x; }};
constexpr Unary kRelu{
    .function = Function::relu, .derivative = relu_derivative, .for_integers = relu_of_integer};
constexpr Unary kSigmoid{.function = Function::sigmoid,
                         .derivative = [](Value g, Value y) { return g * (1 - y) * y; }};
constexpr Unary kTanh{.function = Function::tanh,
                      .derivative = [](Value g, Value y) { return g * (1 - y * y); }};
constexpr Unary kExp{.function = Function::exp,
                     .derivative = [](Value g, Value y) { return g * y; }};
constexpr Unary kLog{.function = Function::log,
                     .saved = Saved::input,
                     .derivative = [](Value g, Value x) { return g / x; }};
constexpr Unary kSqrt{.function = Function::sqrt,
                      .derivative = [](Value g, Value y) { return g / (2 * y); }};

GradientRule rule_of(const Unary& op) {
  return [&op](const Backward& back) {
    const Call call("gradient", back.output_gradients, back.where);
    Formula formula;
    const Value gradient = formula.read(back.output_gradients[0]);
    Value saved;
    if (op.saved == Saved::input) saved = formula.read(back.inputs[0]);
    if (op.saved == Saved::output) saved = formula.read(back.outputs[0]);
    return std::vector{
        formula.evaluate(call, op.derivative(gradient, saved), back.outputs[0].layout())};
  };
}

Tensor map(const Unary& op, const Tensor& x, SourceLine where) {
  const Call call(traits_of(op.function).name, {x}, where);
  if (op.for_integers == nullptr) require_floating(call, x);
  Formula formula;
  const Value input = formula.read(x);
  const Value output =
      is_floating(x.dtype()) ? compute(op.function, input) : op.for_integers(input);
  return formula.evaluate(call, output, Layout::dense(x.shape(), x.dtype()), rule_of(op));
}

}  // namespace
}  // namespace ops

Tensor operator-(const Term& x) {
  if (x.is_number()) {
    throw InvalidArgument(describe("negate", scoped_label("negate", x.where())) +
                          ": the operand must be a tensor");
  }
  return ops::map(ops::kNegate, x.tensor(), x.where());
}

Tensor relu(const Tensor& x, SourceLine where) {
  return ops::map(ops::kRelu, x, where);
}

Tensor sigmoid(const Tensor& x, SourceLine where) {
  return ops::map(ops::kSigmoid, x, where);
}

Tensor tanh(const Tensor& x, SourceLine where) {
  return ops::map(ops::kTanh, x, where);
}

Tensor exp(const Tensor& x, SourceLine where) {
  return ops::map(ops::kExp, x, where);
}

Tensor log(const Tensor& x, SourceLine where) {
  return ops::map(ops::kLog, x, where);
}

Tensor sqrt(const Tensor& x, SourceLine where) {
  return ops::map(ops::kSqrt, x, where);
}

}  // namespace reprise
