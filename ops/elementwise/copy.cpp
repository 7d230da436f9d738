#include "ops/elementwise/copy.h"

#include <fmt/format.h>

#include <cmath>

#include "ops/kernel/operands.h"

namespace reprise {
namespace ops {

Tensor copy(const Call& call, const Tensor& x, const Layout& layout) {
  const auto rule = [](const Backward& back) {
    const Tensor& gradient = back.output_gradients[0];
    const Tensor& original = back.inputs[0];
    if (gradient.dtype() == original.dtype()) return std::vector{gradient};
    const Call conversion("gradient", {gradient}, back.where);
    return std::vector{
        copy(conversion, gradient, layout_like(conversion, original, original.dtype()))};
  };
  Formula formula;
  return formula.evaluate(call, formula.read(x), layout, rule);
}

Tensor copy(const Call& call, const Tensor& x, DType dtype) {
  return copy(call, x, dense_layout(call, x.shape(), dtype));
}

Tensor arranged(const Tensor& x, const Layout& layout, SourceLine where) {
  if (x.dtype() == layout.dtype && same_order(x.layout(), layout)) return x;
  return copy(Call("arrange", {x}, where), x, layout);
}

void require_value(const Call& call, double number, DType integer_dtype) {
  const IntegerRange range = range_of(integer_dtype);
  const bool fits =
      number >= static_cast<double>(range.lowest) && number <= static_cast<double>(range.highest);
  if (!fits || number != std::trunc(number)) {
    call.reject(fmt::format("{} is not a value of {}", number, to_string(integer_dtype)));
  }
  // From here on doubles skip integers, so the caller's number may have been rounded on its way in.
  if (std::abs(number) >= 0x1p53) {
    call.reject(fmt::format(
        "a number must be below 2^53 in size to be exact, and {} is not: pass it in a tensor",
        number));
  }
}

Value value_of(const Call& call, Formula& formula, const Term& term, DType dtype) {
  if (!term.is_number()) {
    const Value elements = formula.read(term.tensor());
    return is_floating(dtype) ? as_real(elements) : elements;
  }
  const double number = term.number();
  if (is_floating(dtype)) return formula.real(number);
  require_value(call, number, dtype);
  return formula.integer(static_cast<scalar::Integer>(number));
}

}  // namespace ops

Tensor cast(const Tensor& x, DType dtype, SourceLine where) {
  const ops::Call call("cast", {x}, where);
  if (dtype == x.dtype()) return ops::copy(call, x, dtype);
  return ops::copy(call, x, ops::layout_like(call, x, dtype));
}

Tensor full(const Device& device, const Shape& shape, double value, DType dtype, SourceLine where) {
  const ops::Call call("full", device, where);
  ops::Formula formula;
  return formula.evaluate(call, ops::value_of(call, formula, value, dtype),
                          ops::dense_layout(call, shape, dtype));
}

void assign(const Tensor& to, const Term& from) {
  const Tensor& source = from.is_number() ? to : from.tensor();
  const ops::Call call("assign", {to, source}, from.where());
  ops::require_same_dtype(call, to, source);
  ops::require_broadcasts(call, source.shape(), to.shape());
  ops::require_distinct_elements(call, to);
  ops::require_no_partial_overlap(call, to, source);
  ops::Formula formula;
  formula.assign(call, {{to, ops::value_of(call, formula, from, to.dtype())}});
}

}  // namespace reprise
