#include "ops/formula/copy.h"

#include <fmt/format.h>

#include <cmath>

#include "base/strides.h"
#include "ops/base/operands.h"
#include "reprise/ops/views.h"
#include "tensor/gradient_mode.h"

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
  return formula.evaluate(call, formula.read(x), layout, differentiable(rule));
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
        "a double must be below 2^53 in size to be exact, and {} is not: add or assign an integer",
        number));
  }
}

Value value_of(const Call& call, Formula& formula, const Term& term, DType dtype) {
  if (!term.is_number()) {
    const Value elements = formula.read(term.tensor());
    return is_floating(dtype) ? as_real(elements) : elements;
  }
  if (is_floating(dtype)) return formula.real(term.number());
  if (is_floating(term.dtype())) {
    require_value(call, term.number(), dtype);
    return formula.integer(static_cast<scalar::Integer>(term.number()));
  }
  if (const IntegerRange range = range_of(dtype);
      term.integer() < range.lowest || term.integer() > range.highest) {
    call.reject(fmt::format("{} is not a value of {}", term.integer(), to_string(dtype)));
  }
  return formula.integer(term.integer());
}

}  // namespace ops

Tensor cast(const Tensor& x, DType dtype, SourceLine where) {
  const ops::Call call("cast", {x}, where);
  return ops::copy(call, x, ops::layout_like(call, x, dtype));
}

Tensor clone(const Tensor& x, SourceLine where) {
  const ops::Call call("clone", {x}, where);
  return ops::copy(call, x, ops::layout_like(call, x, x.dtype()));
}

Tensor contiguous(const Tensor& x, SourceLine where) {
  const ops::Call call("contiguous", {x}, where);
  return x.layout().is_dense() ? runtime::passed_on(x) : ops::copy(call, x, x.dtype());
}

Tensor to_channels_last(const Tensor& x, SourceLine where) {
  const ops::Call call("to_channels_last", {x}, where);
  if (x.shape().rank() < 2) {
    call.reject(fmt::format("it takes [batch, channels, ...], not {}", to_string(x.shape())));
  }
  const Layout layout = ops::channels_last_layout(call, x.shape(), x.dtype());
  return same_order(x.layout(), layout) ? runtime::passed_on(x) : ops::copy(call, x, layout);
}

Tensor full(const Device& device, const Shape& shape, double value, DType dtype, SourceLine where) {
  const ops::Call call("full", device, where);
  ops::Formula formula;
  return formula.evaluate(call, ops::value_of(call, formula, value, dtype),
                          ops::dense_layout(call, shape, dtype));
}

}  // namespace reprise
