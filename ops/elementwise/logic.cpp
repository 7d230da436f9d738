// Ops that give or take booleans.

#include <fmt/format.h>

#include <vector>

#include "ops/elementwise/binary.h"
#include "ops/elementwise/copy.h"
#include "ops/elementwise/promotion.h"
#include "ops/kernel/operands.h"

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
  Shape shape;
  for (const Tensor& tensor : tensors) shape = ops::joint_shape(call, shape, tensor.shape());
  const DType dtype = tensors.size() == 1 ? DType::float32 : ops::promoted(a, b);

  ops::Formula formula;
  const ops::Value holds = formula.read(condition);
  const ops::Value first = ops::value_of(call, formula, a, dtype);
  const ops::Value second = ops::value_of(call, formula, b, dtype);
  return formula.evaluate(call, select(holds, first, second),
                          ops::layout_like(call, tensors, shape, dtype),
                          ops::choice_rule(!a.is_number()));
}

}  // namespace reprise
