// Ops that compare, or that give or take booleans.

#include <fmt/format.h>

#include <limits>
#include <optional>
#include <vector>

#include "ops/base/operands.h"
#include "ops/elementwise/binary.h"
#include "ops/elementwise/promotion.h"
#include "ops/formula/copy.h"

namespace reprise {
namespace ops {
namespace {

using Relation = Value (*)(Value, Value);

// An element that was made from 0.1 must equal 0.1, so both sides are rounded to one dtype.
Term rounded(const Call& call, const Term& term, DType dtype) {
  if (!is_floating(dtype) || dtype == DType::float32) return term;
  if (term.is_number()) {
    return with_floating_type(dtype, [&]<class T>(T) {
      return to_float(from_float<T>(static_cast<float>(term.number())));
    });
  }
  const Tensor& x = term.tensor();
  return x.dtype() == dtype ? x : copy(call, x, layout_like(call, x, dtype));
}

Tensor compare(std::string_view name, Relation relation, const Term& a, const Term& b) {
  const Binary operands(name, a, b);
  const Call& call = operands.call();
  const Layout layout = operands.layout(DType::boolean);
  const DType joint = promoted(a, b);
  // Nothing is stored in an integer dtype, so a number need not be one of its values.
  const DType dtype = is_floating(joint) ? joint : DType::int64;
  Formula formula;
  const Value first = value_of(call, formula, rounded(call, a, dtype), dtype);
  const Value second = value_of(call, formula, rounded(call, b, dtype), dtype);
  return formula.evaluate(call, relation(first, second), layout);
}

Tensor connect(std::string_view name, Relation connective, const Term& a, const Term& b) {
  const Binary operands(name, a, b);
  Formula formula;
  const Value first = formula.read(a.tensor());
  const Value second = formula.read(b.tensor());
  return formula.evaluate(operands.call(), connective(first, second),
                          operands.layout(DType::boolean));
}

Tensor check_each(std::string_view name, Value (*holds)(Value), const Tensor& x, SourceLine where) {
  const Call call(name, {x}, where);
  Formula formula;
  return formula.evaluate(call, holds(formula.read(x)), layout_like(call, x, DType::boolean));
}

// The inputs are the condition, and then those branches that are tensors.
GradientRule choice_rule(bool first_is_tensor) {
  return [first_is_tensor](const Backward& back) {
    std::vector<Tensor> gradients(back.inputs.size());
    for (std::size_t input = 1; input < gradients.size(); ++input) {
      if (!back.wanted[input]) continue;
      const bool first = first_is_tensor && input == 1;
      const Call call(first ? "left_gradient" : "right_gradient", back.output_gradients,
                      back.where);
      Formula formula;
      const Value condition = formula.read(back.inputs[0]);
      const Value gradient = formula.read(back.output_gradients[0]);
      const Value zero = formula.real(0);
      const Value share =
          first ? select(condition, gradient, zero) : select(condition, zero, gradient);
      gradients[input] = gradient_of(call, share, back.inputs[input], back);
    }
    return gradients;
  };
}

Layout joint_layout(const Call& call, std::span<const Tensor> tensors, DType dtype) {
  Shape shape;
  for (const Tensor& tensor : tensors) shape = joint_shape(call, shape, tensor.shape());
  return layout_like(call, tensors, shape, dtype);
}

/// A bound of `clamp` as its gradient rule keeps it: a number, or else one of the op's inputs.
struct Bound {
  bool given = false;
  double number = 0;
  std::optional<std::size_t> input;

  /// Adds a tensor to `inputs`. A bound that is left out is `otherwise`.
  static Bound of(const std::optional<Term>& term, double otherwise, std::vector<Tensor>& inputs) {
    if (!term) return {.number = otherwise};
    if (term->is_number()) return {.given = true, .number = term->number()};
    inputs.push_back(term->tensor());
    return {.given = true, .input = inputs.size() - 1};
  }

  [[nodiscard]] Value read(Formula& formula, const Backward& back) const {
    return input ? formula.read(back.inputs[*input]) : formula.real(number);
  }
};

GradientRule clamp_rule(Bound lower, Bound upper) {
  return [lower, upper](const Backward& back) {
    std::vector<Tensor> gradients(back.inputs.size());
    for (std::size_t input = 0; input < gradients.size(); ++input) {
      if (!back.wanted[input]) continue;
      const Call call(input == 0 ? "gradient" : "bound_gradient", back.output_gradients,
                      back.where);
      Formula formula;
      const Value x = formula.read(back.inputs[0]);
      const Value low = lower.read(formula, back);
      const Value high = upper.read(formula, back);
      const auto decides = [&] {
        if (input == 0) return both(low <= x, x <= high);
        if (input == upper.input) return either(high < x, high < low);
        return upper.given ? both(x < low, low < high) : x < low;
      };
      const Value gradient = formula.read(back.output_gradients[0]);
      const Value zero = formula.real(0);
      gradients[input] =
          gradient_of(call, select(decides(), gradient, zero), back.inputs[input], back);
    }
    return gradients;
  };
}

}  // namespace
}  // namespace ops

Tensor equal(const Term& a, const Term& b) {
  return ops::compare("equal", ops::equal, a, b);
}

Tensor not_equal(const Term& a, const Term& b) {
  return ops::compare("not_equal", ops::not_equal, a, b);
}

Tensor less(const Term& a, const Term& b) {
  return ops::compare("less", ops::operator<, a, b);
}

Tensor less_equal(const Term& a, const Term& b) {
  return ops::compare("less_equal", ops::operator<=, a, b);
}

Tensor greater(const Term& a, const Term& b) {
  return ops::compare("greater", ops::operator>, a, b);
}

Tensor greater_equal(const Term& a, const Term& b) {
  return ops::compare("greater_equal", ops::operator>=, a, b);
}

Tensor logical_and(const Tensor& a, const Tensor& b, SourceLine where) {
  return ops::connect("logical_and", ops::both, {a, where}, b);
}

Tensor logical_or(const Tensor& a, const Tensor& b, SourceLine where) {
  return ops::connect("logical_or", ops::either, {a, where}, b);
}

Tensor logical_not(const Tensor& x, SourceLine where) {
  const auto is_zero = [](ops::Value value) { return equal(value, zero_like(value)); };
  return ops::check_each("logical_not", is_zero, x, where);
}

Tensor is_finite(const Tensor& x, SourceLine where) {
  const auto holds = [](ops::Value value) {
    return compute(ops::Function::is_finite, as_real(value));
  };
  return ops::check_each("is_finite", holds, x, where);
}

Tensor where(const Tensor& condition, const Term& a, const Term& b) {
  std::vector tensors{condition};
  if (!a.is_number()) tensors.push_back(a.tensor());
  if (!b.is_number()) tensors.push_back(b.tensor());
  const ops::Call call("where", tensors, a.where());
  if (condition.dtype() != DType::boolean) {
    call.reject(fmt::format("the condition must be boolean, not {}", to_string(condition.dtype())));
  }
  const DType dtype = ops::promoted(a, b);

  ops::Formula formula;
  const ops::Value holds = formula.read(condition);
  const ops::Value first = ops::value_of(call, formula, a, dtype);
  const ops::Value second = ops::value_of(call, formula, b, dtype);
  return formula.evaluate(call, select(holds, first, second),
                          ops::joint_layout(call, tensors, dtype),
                          ops::differentiable(ops::choice_rule(!a.is_number())));
}

Tensor clamp(const Tensor& x, const std::optional<Term>& low, const std::optional<Term>& high,
             SourceLine where) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  std::vector tensors{x};
  const auto lower = ops::Bound::of(low, -kInfinity, tensors);
  const auto upper = ops::Bound::of(high, kInfinity, tensors);
  const ops::Call call("clamp", tensors, where);
  if (!low && !high) call.reject("it needs at least one bound");
  const Term own(x);
  const DType dtype = ops::promoted({&own, low ? &*low : &own, high ? &*high : &own});

  ops::Formula formula;
  ops::Value value = ops::value_of(call, formula, own, dtype);
  if (low) value = maximum(value, ops::value_of(call, formula, *low, dtype));
  if (high) value = minimum(value, ops::value_of(call, formula, *high, dtype));
  return formula.evaluate(call, value, ops::joint_layout(call, tensors, dtype),
                          ops::differentiable(ops::clamp_rule(lower, upper)));
}

}  // namespace reprise
