#include "ops/formula/formula.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "ops/formula/derivatives.h"
#include "reprise/error.h"
#include "tensor/history.h"

namespace reprise::ops {
namespace {

using Kind = Instruction::Kind;

template <class T>
constexpr IntegerRange kRangeOf{std::numeric_limits<T>::min(), std::numeric_limits<T>::max()};

Value in_either_domain(Function for_reals, Function for_integers, Value a, Value b) {
  if (a.domain == Domain::integer && b.domain == Domain::integer) {
    return compute(for_integers, a, b);
  }
  const Value left = as_real(a);
  return compute(for_reals, left, as_real(b));
}

Value truth_in(Domain domain, Value x) {
  if (x.domain == domain) return not_equal(x, zero_like(x));
  return compute(domain == Domain::real ? Function::truth_to_real : Function::truth_to_integer, x);
}

}  // namespace

int Formula::add_input(const Tensor& tensor) {
  inputs_.push_back(tensor);
  expression_.inputs.push_back(tensor.dtype());
  return static_cast<int>(inputs_.size()) - 1;
}

Value Formula::read(const Tensor& tensor) {
  return append(
      {.kind = Kind::load, .domain = domain_of(tensor.dtype()), .operands = {add_input(tensor)}});
}

Value Formula::real(double number) {
  return append(
      {.kind = Kind::constant, .operands = {add_constant({.real = static_cast<float>(number)})}});
}

Value Formula::integer(scalar::Integer number) {
  return append({.kind = Kind::constant,
                 .domain = Domain::integer,
                 .operands = {add_constant({.integer = number})}});
}

Value Formula::uniform(const random::Draw& draw) {
  const int offset = add_constant({.integer = static_cast<scalar::Integer>(draw.offset)});
  return append({.kind = Kind::uniform, .operands = {add_input(draw.key), offset}});
}

Value Formula::position(int axis) {
  return append(
      {.kind = Kind::position, .domain = Domain::integer, .operands = {axis, positions_++}});
}

Value Formula::apply(Function function, std::span<const Value> operands) {
  const FunctionTraits& traits = traits_of(function);
  const auto fits = [&](Value value) {
    return value.formula == this && value.domain == traits.operands;
  };
  if (std::ssize(operands) != traits.arity || !std::ranges::all_of(operands, fits)) {
    throw InternalError(fmt::format("a formula gives {} the wrong operands", traits.name));
  }
  Instruction instruction{.domain = traits.result, .function = function};
  std::ranges::transform(operands, instruction.operands.begin(), &Value::index);
  return append(instruction);
}

Value Formula::row_sum(Value value) {
  return append({.kind = Kind::row_sum, .operands = {as_real(value).index}});
}

Value Formula::row_max(Value value) {
  return append({.kind = Kind::row_max, .operands = {as_real(value).index}});
}

std::vector<Tensor> Formula::evaluate_all(const Call& call, const IterationSpace& space,
                                          const std::vector<Result>& results,
                                          GradientRule gradient) {
  std::vector<Layout> layouts;
  for (const auto& [value, layout, kind] : results) {
    add_output(value, layout.dtype);
    expression_.outputs.back().kind = kind;
    layouts.push_back(layout);
  }
  return call.apply(finish(space), inputs_, layouts, std::move(gradient));
}

Tensor Formula::evaluate(const Call& call, Value value, const Layout& layout,
                         GradientRule gradient) {
  add_output(value, layout.dtype);
  auto op = finish();
  if (!gradient.function && is_floating(layout.dtype) && runtime::any_tracked(inputs_)) {
    gradient = derived_rule({op, &op->settings()});
  }
  return call.apply(std::move(op), inputs_, layout, std::move(gradient));
}

void Formula::assign(const Call& call, const std::vector<Assignment>& assignments) {
  std::vector<Tensor> outputs;
  for (const auto& [to, value] : assignments) {
    add_output(value, to.dtype());
    outputs.push_back(to);
  }
  call.apply_in_place(finish(), inputs_, outputs);
}

Value Formula::append(const Instruction& instruction) {
  expression_.instructions.push_back(instruction);
  return {.formula = this,
          .index = static_cast<int>(expression_.instructions.size()) - 1,
          .domain = instruction.domain};
}

int Formula::add_constant(const Constant& constant) {
  expression_.constants.push_back(constant);
  return static_cast<int>(expression_.constants.size()) - 1;
}

void Formula::add_output(Value value, DType dtype) {
  if (is_floating(dtype)) {
    value = as_real(value);
  } else if (dtype == DType::boolean) {
    value = truth_in(Domain::integer, value);
  } else if (value.domain == Domain::real) {
    const Value whole = compute(Function::to_integer, value);
    const IntegerRange range = range_of(dtype);
    value = apply(Function::clamp_integer,
                  std::array{whole, integer(range.lowest), integer(range.highest)});
  }
  expression_.outputs.push_back({.value = value.index, .dtype = dtype});
}

std::shared_ptr<const OpOf<Elementwise>> Formula::finish(
    const std::optional<IterationSpace>& space) {
  if (expression_.instructions.size() > kMaxInstructions ||
      expression_.constants.size() > kMaxConstants ||
      expression_.inputs.size() + expression_.outputs.size() + positions_ > kMaxOperands) {
    throw InternalError("a formula is too long for one elementwise node");
  }
  return std::make_shared<const OpOf<Elementwise>>(
      Elementwise{.expression = std::move(expression_), .space = space});
}

IntegerRange range_of(DType integer_dtype) {
  switch (integer_dtype) {
    case DType::boolean:
      return kRangeOf<bool>;
    case DType::uint8:
      return kRangeOf<std::uint8_t>;
    case DType::int32:
      return kRangeOf<std::int32_t>;
    case DType::int64:
      return kRangeOf<std::int64_t>;
    case DType::float32:
    case DType::bfloat16:
    case DType::float16:
      break;
  }
  refuse_dtype(integer_dtype);
}

Value operator+(Value a, Value b) {
  return in_either_domain(Function::add, Function::add_integers, a, b);
}

Value operator-(Value a, Value b) {
  return in_either_domain(Function::subtract, Function::subtract_integers, a, b);
}

Value operator*(Value a, Value b) {
  return in_either_domain(Function::multiply, Function::multiply_integers, a, b);
}

Value operator/(Value a, Value b) {
  const Value dividend = as_real(a);
  return compute(Function::divide, dividend, as_real(b));
}

Value operator-(Value x) {
  return x.domain == Domain::real ? compute(Function::negate, x) : x.formula->integer(0) - x;
}

Value operator+(Value a, double b) {
  return a + a.formula->real(b);
}

Value operator-(double a, Value b) {
  return b.formula->real(a) - b;
}

Value operator*(double a, Value b) {
  return b.formula->real(a) * b;
}

Value operator/(Value a, double b) {
  return a / a.formula->real(b);
}

Value as_real(Value x) {
  return x.domain == Domain::real ? x : compute(Function::to_real, x);
}

Value maximum(Value a, Value b) {
  return in_either_domain(Function::maximum, Function::maximum_integers, a, b);
}

Value minimum(Value a, Value b) {
  return in_either_domain(Function::minimum, Function::minimum_integers, a, b);
}

Value power(Value base, Value exponent) {
  return in_either_domain(Function::pow, Function::pow_integers, base, exponent);
}

Value operator<(Value a, Value b) {
  return in_either_domain(Function::less, Function::less_integers, a, b);
}

Value operator<=(Value a, Value b) {
  return in_either_domain(Function::less_equal, Function::less_equal_integers, a, b);
}

Value operator>(Value a, Value b) {
  return b < a;
}

Value operator>=(Value a, Value b) {
  return b <= a;
}

Value equal(Value a, Value b) {
  return in_either_domain(Function::equal, Function::equal_integers, a, b);
}

Value not_equal(Value a, Value b) {
  return in_either_domain(Function::not_equal, Function::not_equal_integers, a, b);
}

Value both(Value a, Value b) {
  const Value second = truth_in(a.domain, b);
  return select(a, second, zero_like(a));
}

Value either(Value a, Value b) {
  const Value first = truth_in(a.domain, a);
  return select(first, first, truth_in(a.domain, b));
}

Value select(Value condition, Value a, Value b) {
  if (a.domain != b.domain) {
    a = as_real(a);
    b = as_real(b);
  }
  if (condition.domain != a.domain) condition = truth_in(a.domain, condition);
  return compute(a.domain == Domain::real ? Function::select : Function::select_integers, condition,
                 a, b);
}

Value zero_like(Value x) {
  return x.domain == Domain::real ? x.formula->real(0) : x.formula->integer(0);
}

}  // namespace reprise::ops
