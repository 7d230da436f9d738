#include "ops/elementwise/formula.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "reprise/error.h"

namespace reprise::ops {
namespace {

using Kind = Instruction::Kind;

template <class T>
constexpr IntegerRange kRangeOf{std::numeric_limits<T>::min(), std::numeric_limits<T>::max()};

Value in_either_domain(Function for_reals, Function for_integers, Value a, Value b) {
  return compute(a.domain == Domain::real ? for_reals : for_integers, a, b);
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

Value Formula::apply(Function function, std::initializer_list<Value> operands) {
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

Tensor Formula::evaluate(const Call& call, Value value, const Layout& layout,
                         GradientRule gradient) {
  add_output(value, layout.dtype);
  return call.apply(finish(), inputs_, layout, std::move(gradient));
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
  if (value.domain == Domain::integer && is_floating(dtype)) {
    value = compute(Function::to_real, value);
  } else if (value.domain == Domain::real && !is_floating(dtype)) {
    const Value whole = compute(Function::to_integer, value);
    const IntegerRange range = range_of(dtype);
    value = apply(Function::clamp_integer, {whole, integer(range.lowest), integer(range.highest)});
  }
  expression_.outputs.push_back({.value = value.index, .dtype = dtype});
}

std::shared_ptr<const runtime::Op> Formula::finish() {
  if (expression_.instructions.size() > kMaxInstructions ||
      expression_.inputs.size() + expression_.outputs.size() > kMaxOperands) {
    throw InternalError("a formula is too long for one elementwise node");
  }
  return make_op(Elementwise{std::move(expression_)});
}

IntegerRange range_of(DType integer_dtype) {
  if (integer_dtype == DType::boolean) return kRangeOf<bool>;
  if (integer_dtype == DType::uint8) return kRangeOf<std::uint8_t>;
  return integer_dtype == DType::int32 ? kRangeOf<std::int32_t> : kRangeOf<std::int64_t>;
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
  return compute(Function::divide, a, b);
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

}  // namespace reprise::ops
