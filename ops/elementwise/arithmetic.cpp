#include <array>
#include <optional>

#include "ops/elementwise/copy.h"
#include "ops/kernel/operands.h"
#include "ops/reduce/reduce.h"
#include "reprise/error.h"

namespace reprise {
namespace ops {
namespace {

// What a derivative may use. An operand is read only if it is asked for, so that the other dies
// with the forward op.
class Partial {
 public:
  Partial(const std::array<Term, 2>& terms, const Tensor& gradient)
      : terms_(&terms), gradient_(formula_.read(gradient)) {}

  [[nodiscard]] Formula& formula() { return formula_; }
  [[nodiscard]] Value gradient() const { return gradient_; }
  [[nodiscard]] Value left() { return read((*terms_)[0]); }
  [[nodiscard]] Value right() { return read((*terms_)[1]); }

 private:
  Value read(const Term& term) {
    return term.is_number() ? formula_.real(term.number()) : formula_.read(term.tensor());
  }

  Formula formula_;
  const std::array<Term, 2>* terms_;
  Value gradient_;
};

struct Operator {
  std::string_view name;
  bool takes_integers = true;
  Value (*value)(Value a, Value b) = nullptr;
  /// For the left and the right operand. Null passes the gradient on as it is.
  std::array<Value (*)(Partial&), 2> derivatives{};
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
    .takes_integers = false,
    .value = [](Value a, Value b) { return a / b; },
    .derivatives = {[](Partial& p) { return p.gradient() / p.right(); }, divisor_derivative}};

Tensor gradient_of_side(const Operator& op, const std::array<Term, 2>& terms, std::size_t side,
                        const Backward& back) {
  Tensor gradient = back.output_gradients[0];
  const Call call(side == 0 ? "left_gradient" : "right_gradient", {gradient}, back.where);
  if (op.derivatives[side] != nullptr) {
    Partial partial(terms, gradient);
    const Value value = op.derivatives[side](partial);
    gradient = partial.formula().evaluate(call, value, back.outputs[0].layout());
  }
  return sum_to(call, gradient, terms[side].tensor().shape());
}

std::optional<double> number_in(const Term& term) {
  return term.is_number() ? std::optional(term.number()) : std::nullopt;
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
  if (a.is_number() && b.is_number()) {
    throw InvalidArgument(describe(op.name, scoped_label(op.name, a.where())) +
                          ": one operand must be a tensor");
  }
  const Tensor& left = (a.is_number() ? b : a).tensor();
  const Tensor& right = (b.is_number() ? a : b).tensor();
  const Call call(op.name, {left, right}, a.where());
  require_same_dtype(call, left, right);
  if (!op.takes_integers) require_floating(call, left);
  const Layout layout =
      dense_layout(call, joint_shape(call, left.shape(), right.shape()), left.dtype());

  Formula formula;
  const Value first = value_of(call, formula, a, layout.dtype);
  const Value second = value_of(call, formula, b, layout.dtype);
  return formula.evaluate(call, op.value(first, second), layout,
                          rule_of(op, number_in(a), number_in(b)));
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

}  // namespace reprise
