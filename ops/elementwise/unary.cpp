#include <numbers>
#include <utility>

#include "ops/base/operands.h"
#include "ops/base/precision.h"
#include "ops/elementwise/promotion.h"
#include "ops/formula/copy.h"
#include "reprise/error.h"

namespace reprise {
namespace ops {
namespace {

/// What a derivative reads beside the gradient. The output is the better choice, since the next op
/// usually keeps it anyway.
enum class Saved : std::uint8_t { nothing, input, output };

struct Unary {
  Function function;
  Saved saved = Saved::output;
  /// Null for a staircase, which is flat wherever it has a slope.
  Value (*derivative)(Value gradient, Value saved) = nullptr;
  /// Without one, integers become float32.
  Value (*for_integers)(Value x) = nullptr;
  /// Whether `Autocast` makes its result float32.
  bool needs_range = false;
};

Value relu_derivative(Value gradient, Value y) {
  const Value zero = zero_like(y);
  return select(y <= zero, zero, gradient);
}

Value erf_derivative(Value gradient, Value x) {
  return gradient * (2 * std::numbers::inv_sqrtpi * compute(Function::exp, -(x * x)));
}

Value sign_of_integer(Value x) {
  const Value low = x.formula->integer(-1);
  return compute(Function::clamp_integer, x, low, x.formula->integer(1));
}

template <Function kSlope>
Value times(Value gradient, Value x) {
  return gradient * compute(kSlope, x);
}

constexpr Unary steps(Function function, Value (*for_integers)(Value) = [](Value x) { return x; }) {
  return {.function = function, .for_integers = for_integers};
}

constexpr Unary kNegate{.function = Function::negate,
                        .saved = Saved::nothing,
                        .derivative = [](Value g, Value) { return -g; },
                        .for_integers = [](Value x) { return -x; }};
constexpr Unary kAbs{.function = Function::abs,
                     .saved = Saved::input,
                     .derivative = times<Function::sign>,
                     .for_integers = [](Value x) { return maximum(x, -x); }};
constexpr Unary kSign = steps(Function::sign, sign_of_integer);
constexpr Unary kFloor = steps(Function::floor);
constexpr Unary kCeil = steps(Function::ceil);
constexpr Unary kRound = steps(Function::round);
constexpr Unary kExp{.function = Function::exp,
                     .derivative = [](Value g, Value y) { return g * y; },
                     .needs_range = true};
constexpr Unary kExpm1{.function = Function::expm1,
                       .derivative = [](Value g, Value y) { return g * (y + 1); },
                       .needs_range = true};
constexpr Unary kLog{.function = Function::log,
                     .saved = Saved::input,
                     .derivative = [](Value g, Value x) { return g / x; },
                     .needs_range = true};
constexpr Unary kLog1p{.function = Function::log1p,
                       .saved = Saved::input,
                       .derivative = [](Value g, Value x) { return g / (x + 1); },
                       .needs_range = true};
constexpr Unary kSqrt{.function = Function::sqrt,
                      .derivative = [](Value g, Value y) { return g / (2 * y); }};
constexpr Unary kRsqrt{.function = Function::rsqrt,
                       .derivative = [](Value g, Value y) { return -0.5 * g * (y * y * y); },
                       .needs_range = true};
constexpr Unary kSin{
    .function = Function::sin, .saved = Saved::input, .derivative = times<Function::cos>};
constexpr Unary kCos{.function = Function::cos,
                     .saved = Saved::input,
                     .derivative = [](Value g, Value x) { return -times<Function::sin>(g, x); }};
constexpr Unary kErf{
    .function = Function::erf, .saved = Saved::input, .derivative = erf_derivative};
constexpr Unary kRelu{.function = Function::relu,
                      .derivative = relu_derivative,
                      .for_integers = [](Value x) { return maximum(x, zero_like(x)); }};
constexpr Unary kGelu{
    .function = Function::gelu, .saved = Saved::input, .derivative = times<Function::gelu_slope>};
constexpr Unary kGeluTanh{.function = Function::gelu_tanh,
                          .saved = Saved::input,
                          .derivative = times<Function::gelu_tanh_slope>};
constexpr Unary kSilu{
    .function = Function::silu, .saved = Saved::input, .derivative = times<Function::silu_slope>};
constexpr Unary kSigmoid{.function = Function::sigmoid,
                         .derivative = [](Value g, Value y) { return g * (1 - y) * y; }};
constexpr Unary kTanh{.function = Function::tanh,
                      .derivative = [](Value g, Value y) { return g * (1 - y * y); }};

template <class Derivative>
GradientRule rule_of(Saved needed, Derivative derivative) {
  return differentiable([needed, derivative](const Backward& back) {
    const Call call("gradient", back.output_gradients, back.where);
    Formula formula;
    const Value gradient = formula.read(back.output_gradients[0]);
    Value saved;
    if (needed == Saved::input) saved = formula.read(back.inputs[0]);
    if (needed == Saved::output) saved = formula.read(back.outputs[0]);
    Layout layout = back.outputs[0].layout();
    layout.dtype = back.inputs[0].dtype();
    return std::vector{formula.evaluate(call, derivative(gradient, saved), layout)};
  });
}

Tensor map(const Unary& op, const Tensor& x, SourceLine where) {
  const Call call(traits_of(op.function).name, {x}, where);
  if (&op == &kNegate && x.dtype() == DType::boolean) {
    call.reject("a boolean has no negative: use logical_not, or cast it");
  }
  DType dtype = op.for_integers == nullptr ? floating(x.dtype()) : x.dtype();
  if (op.needs_range) dtype = widened(dtype);
  Formula formula;
  const Value input = value_of(call, formula, x, dtype);
  const Value output = is_floating(dtype) ? compute(op.function, input) : op.for_integers(input);
  GradientRule rule = rule_of(op.saved, op.derivative);
  if (op.derivative == nullptr) rule.flat_inputs = 1;
  return formula.evaluate(call, output, layout_like(call, x, dtype), std::move(rule));
}

// `y` where `x` is positive, and else `slope` times it.
Value leak(Value y, Value x, double slope) {
  const Value positive = x > zero_like(x);
  return select(positive, y, slope * y);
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

Tensor leaky_relu(const Tensor& x, double slope, SourceLine where) {
  const ops::Call call("leaky_relu", {x}, where);
  ops::require_floating(call, x);
  const auto derivative = [slope](ops::Value gradient, ops::Value saved) {
    return ops::leak(gradient, saved, slope);
  };
  // The output is positive just where the input is, unless the slope turns the sign.
  const ops::Saved saved = slope >= 0 ? ops::Saved::output : ops::Saved::input;
  ops::Formula formula;
  const ops::Value input = formula.read(x);
  return formula.evaluate(call, ops::leak(input, input, slope),
                          ops::layout_like(call, x, x.dtype()), ops::rule_of(saved, derivative));
}

Tensor softplus(const Tensor& x, double beta, double threshold, SourceLine where) {
  using ops::Function;
  const ops::Call call("softplus", {x}, where);
  ops::require_floating(call, x);
  const auto derivative = [beta, threshold](ops::Value gradient, ops::Value input) {
    const ops::Value scaled = beta * input;
    const ops::Value is_linear = scaled > input.formula->real(threshold);
    return select(is_linear, gradient, gradient * compute(Function::sigmoid, scaled));
  };
  ops::Formula formula;
  const ops::Value input = formula.read(x);
  const ops::Value scaled = beta * input;
  const ops::Value curve = compute(Function::log1p, compute(Function::exp, scaled)) / beta;
  const ops::Value is_linear = scaled > formula.real(threshold);
  return formula.evaluate(call, select(is_linear, input, curve),
                          ops::layout_like(call, x, ops::widened(x.dtype())),
                          ops::rule_of(ops::Saved::input, derivative));
}

Tensor abs(const Tensor& x, SourceLine where) {
  return ops::map(ops::kAbs, x, where);
}

Tensor sign(const Tensor& x, SourceLine where) {
  return ops::map(ops::kSign, x, where);
}

Tensor floor(const Tensor& x, SourceLine where) {
  return ops::map(ops::kFloor, x, where);
}

Tensor ceil(const Tensor& x, SourceLine where) {
  return ops::map(ops::kCeil, x, where);
}

Tensor round(const Tensor& x, SourceLine where) {
  return ops::map(ops::kRound, x, where);
}

Tensor exp(const Tensor& x, SourceLine where) {
  return ops::map(ops::kExp, x, where);
}

Tensor expm1(const Tensor& x, SourceLine where) {
  return ops::map(ops::kExpm1, x, where);
}

Tensor log(const Tensor& x, SourceLine where) {
  return ops::map(ops::kLog, x, where);
}

Tensor log1p(const Tensor& x, SourceLine where) {
  return ops::map(ops::kLog1p, x, where);
}

Tensor sqrt(const Tensor& x, SourceLine where) {
  return ops::map(ops::kSqrt, x, where);
}

Tensor rsqrt(const Tensor& x, SourceLine where) {
  return ops::map(ops::kRsqrt, x, where);
}

Tensor sin(const Tensor& x, SourceLine where) {
  return ops::map(ops::kSin, x, where);
}

Tensor cos(const Tensor& x, SourceLine where) {
  return ops::map(ops::kCos, x, where);
}

Tensor erf(const Tensor& x, SourceLine where) {
  return ops::map(ops::kErf, x, where);
}

Tensor relu(const Tensor& x, SourceLine where) {
  return ops::map(ops::kRelu, x, where);
}

Tensor gelu(const Tensor& x, SourceLine where) {
  return ops::map(ops::kGelu, x, where);
}

Tensor gelu_tanh(const Tensor& x, SourceLine where) {
  return ops::map(ops::kGeluTanh, x, where);
}

Tensor silu(const Tensor& x, SourceLine where) {
  return ops::map(ops::kSilu, x, where);
}

Tensor sigmoid(const Tensor& x, SourceLine where) {
  return ops::map(ops::kSigmoid, x, where);
}

Tensor tanh(const Tensor& x, SourceLine where) {
  return ops::map(ops::kTanh, x, where);
}

}  // namespace reprise
