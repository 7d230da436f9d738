#include <array>
#include <optional>

#include "ops/base/broadcast_gradient.h"
#include "ops/base/precision.h"
#include "ops/elementwise/binary.h"
#include "ops/elementwise/promotion.h"
#include "ops/formula/copy.h"

namespace reprise {
namespace ops {
namespace {

std::optional<double> number_in(const Term& term) {
  return term.is_number() ? std::optional(term.number()) : std::nullopt;
}

// What a derivative may use. An operand is read only if it is asked for, so that the other dies
// with the forward op.
class Partial {
 public:
  Partial(const std::array<Term, 2>& terms, const Tensor& gradient)
      : terms_(&terms), gradient_(formula_.read(gradient)) {}

  [[nodiscard]] Value gradient() const { return gradient_; }
  [[nodiscard]] Value left() { return read((*terms_)[0]); }
  [[nodiscard]] Value right() { return read((*terms_)[1]); }
  [[nodiscard]] std::optional<double> right_number() const { return number_in((*terms_)[1]); }

 private:
  Value read(const Term& term) {
    return term.is_number() ? formula_.real(term.number()) : as_real(formula_.read(term.tensor()));
  }

  Formula formula_;
  const std::array<Term, 2>* terms_;
  Value gradient_;
};

struct Operator {
  std::string_view name;
  Value (*value)(Value a, Value b) = nullptr;
  /// For the left and the right operand. Null passes the gradient on as it is.
  std::array<Value (*)(Partial&), 2> derivatives{};
  /// The result's dtype, from that to which the operands promote.
  DType (*dtype)(DType) = [](DType joint) { return joint; };
  /// If there is one, it stands in for `value` when a real has a number on its right.
  Value (*with_number)(Value a, double b) = nullptr;
  bool is_flat = false;
};

constexpr Operator kAdd{.name = "add", .value = [](Value a, Value b) { return a + b; }};

constexpr Operator kSubtract{.name = "subtract",
                             .value = [](Value a, Value b) { return a - b; },
                             .derivatives = {nullptr, [](Partial& p) { return -p.gradient(); }}};

constexpr Operator kMultiply{.name = "multiply",
                             .value = [](Value a, Value b) { return a * b; },
                             .derivatives = {[](Partial& p) { return p.gradient() * p.right(); },
                                             [](Partial& p) { return p.gradient() * p.left(); }}};

Value divisor_derivative(Partial& p) {
  const Value divisor = p.right();
  return -(p.gradient() * (p.left() / divisor / divisor));
}

constexpr Operator kDivide{
    .name = "divide",
    .value = [](Value a, Value b) { return a / b; },
    .derivatives = {[](Partial& p) { return p.gradient() / p.right(); }, divisor_derivative},
    .dtype = floating};

// Both operands are in one domain.
template <Function kForReals, Function kForIntegers>
Value in_its_domain(Value a, Value b) {
  return compute(a.domain == Domain::real ? kForReals : kForIntegers, a, b);
}

constexpr Operator kFloorDivide{
    .name = "floor_divide",
    .value = in_its_domain<Function::floor_divide, Function::floor_divide_integers>,
    .is_flat = true};

Value modulus_derivative(Partial& p) {
  const Value dividend = p.left();
  return -(p.gradient() * compute(Function::floor_divide, dividend, p.right()));
}

constexpr Operator kRemainder{
    .name = "remainder",
    .value = in_its_domain<Function::remainder, Function::remainder_integers>,
    .derivatives = {nullptr, modulus_derivative}};

// The common powers cost a small part of what the general function does.
Value raised(Value x, double exponent) {
  if (exponent == 1) return x;
  if (exponent == 2) return x * x;
  if (exponent == 3) return x * x * x;
  if (exponent == 0.5) return compute(Function::sqrt, x);
  if (exponent == -0.5) return compute(Function::rsqrt, x);
  if (exponent == -1) return x.formula->real(1) / x;
  return power(x, x.formula->real(exponent));
}

// x^0 is constant even at x = 0, where the formula would give NaN.
Value base_derivative(Partial& p) {
  const Value exponent = p.right();
  const Value base = p.left();
  const Value zero = zero_like(base);
  const std::optional<double> number = p.right_number();
  const Value lower = number ? raised(base, *number - 1) : power(base, exponent + -1);
  return select(exponent, p.gradient() * (exponent * lower), zero);
}

// Likewise 0^y for y >= 0.
Value exponent_derivative(Partial& p) {
  const Value base = p.left();
  const Value exponent = p.right();
  const Value zero = zero_like(base);
  const Value slope = power(base, exponent) * compute(Function::log, base);
  return p.gradient() * select(both(equal(base, zero), exponent >= zero), zero, slope);
}

constexpr Operator kPow{.name = "pow",
                        .value = power,
                        .derivatives = {base_derivative, exponent_derivative},
                        .dtype = widened,
                        .with_number = raised};

// All of the gradient unless `low` is below `high`, and half of it in a tie.
Value share_unless_below(Value gradient, Value low, Value high) {
  return select(low < high, zero_like(gradient),
                select(equal(low, high), 0.5 * gradient, gradient));
}

Value share_unless_left_is_less(Partial& p) {
  const Value left = p.left();
  return share_unless_below(p.gradient(), left, p.right());
}

Value share_unless_right_is_less(Partial& p) {
  const Value right = p.right();
  return share_unless_below(p.gradient(), right, p.left());
}

constexpr Operator kMaximum{.name = "maximum",
                            .value = maximum,
                            .derivatives = {share_unless_left_is_less, share_unless_right_is_less}};
constexpr Operator kMinimum{.name = "minimum",
                            .value = minimum,
                            .derivatives = {share_unless_right_is_less, share_unless_left_is_less}};

Tensor gradient_of_side(const Operator& op, const std::array<Term, 2>& terms, std::size_t side,
                        const Backward& back) {
  const Tensor& gradient = back.output_gradients[0];
  const Tensor& operand = terms[side].tensor();
  const Call call(side == 0 ? "left_gradient" : "right_gradient", {gradient}, back.where);
  if (op.derivatives[side] == nullptr) return sum_to(call, gradient, operand.shape());
  Partial partial(terms, gradient);  // NOLINT(misc-const-correctness): the derivative adds to it.
  return gradient_of(call, op.derivatives[side](partial), operand, back);
}

GradientRule rule_of(const Operator& op, std::optional<double> left, std::optional<double> right) {
  return [&op, left, right](const Backward& back) {
    const std::array terms{left ? Term(*left) : Term(back.inputs.front()),
                           right ? Term(*right) : Term(back.inputs.back())};
    std::vector<Tensor> gradients(back.inputs.size());
    for (std::size_t input = 0; input < gradients.size(); ++input) {
      if (!back.wanted[input]) continue;
      gradients[input] = gradient_of_side(op, terms, left ? 1 : input, back);
    }
    return gradients;
  };
}

Tensor combine(const Operator& op, const Term& a, const Term& b) {
  const Binary operands(op.name, a, b);
  const Call& call = operands.call();
  const DType dtype = op.dtype(promoted(a, b));
  if (&op == &kSubtract && dtype == DType::boolean) {
    call.reject("booleans have no difference: use not_equal, or cast them");
  }
  if (&op == &kPow && !is_floating(dtype) && b.is_number() && b.number() < 0) {
    call.reject("an integer has no negative power: cast it");
  }
  const Layout layout = operands.layout(dtype);

  Formula formula;
  const Value first = value_of(call, formula, a, dtype);
  const Value value = op.with_number != nullptr && b.is_number() && is_floating(dtype)
                          ? op.with_number(first, b.number())
                          : op.value(first, value_of(call, formula, b, dtype));
  return formula.evaluate(
      call, value, layout,
      differentiable(rule_of(op, number_in(a), number_in(b)), op.is_flat ? 0b11U : 0));
}

}  // namespace
}  // namespace ops

Tensor operator+(const Term& a, const Term& b) {
  return ops::combine(ops::kAdd, a, b);
}

Tensor operator-(const Term& a, const Term& b) {
  return ops::combine(ops::kSubtract, a, b);
}

Tensor operator*(const Term& a, const Term& b) {
  return ops::combine(ops::kMultiply, a, b);
}

Tensor operator/(const Term& a, const Term& b) {
  return ops::combine(ops::kDivide, a, b);
}

Tensor floor_divide(const Term& a, const Term& b) {
  return ops::combine(ops::kFloorDivide, a, b);
}

Tensor remainder(const Term& a, const Term& b) {
  return ops::combine(ops::kRemainder, a, b);
}

Tensor maximum(const Term& a, const Term& b) {
  return ops::combine(ops::kMaximum, a, b);
}

Tensor minimum(const Term& a, const Term& b) {
  return ops::combine(ops::kMinimum, a, b);
}

Tensor pow(const Term& base, const Term& exponent) {
  return ops::combine(ops::kPow, base, exponent);
}

}  // namespace reprise
