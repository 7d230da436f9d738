// Ops whose elements depend on where they are.

#include <fmt/format.h>

#include <cmath>

#include "ops/base/operands.h"
#include "ops/formula/copy.h"

namespace reprise {
namespace ops {
namespace {

enum class Triangle : std::uint8_t { lower, upper };

// It is linear in `x`, so its gradient is itself.
Tensor keep(const Call& call, const Tensor& x, Triangle triangle, std::int64_t diagonal) {
  if (x.shape().rank() < 2) {
    call.reject(fmt::format("it takes at least two axes, not {}", to_string(x.shape())));
  }
  const auto rule = [triangle, diagonal](const Backward& back) {
    const Tensor& gradient = back.output_gradients[0];
    return std::vector{
        keep(Call("gradient", {gradient}, back.where), gradient, triangle, diagonal)};
  };
  Formula formula;
  const Value elements = formula.read(x);
  const Value column = formula.position(-1);
  const Value own = column - formula.position(-2);
  const Value limit = formula.integer(diagonal);
  const Value kept = triangle == Triangle::lower ? own <= limit : own >= limit;
  return formula.evaluate(call, select(kept, elements, zero_like(elements)),
                          layout_like(call, x, x.dtype()), differentiable(rule));
}

std::int64_t count_steps(const Call& call, double end, const ArangeOptions& options) {
  const double steps = (end - options.start) / options.step;
  if (!std::isfinite(steps) || !std::isfinite(options.step) || steps < 0 || steps >= 0x1p62) {
    call.reject(
        fmt::format("steps of {} do not lead from {} to {}", options.step, options.start, end));
  }
  return static_cast<std::int64_t>(std::ceil(steps));
}

}  // namespace
}  // namespace ops

Tensor arange(const Device& device, double end, const ArangeOptions& options, SourceLine where) {
  const ops::Call call("arange", device, where);
  const DType dtype = options.dtype;
  const std::int64_t count = ops::count_steps(call, end, options);
  ops::Formula formula;
  const ops::Value start = ops::value_of(call, formula, options.start, dtype);
  const ops::Value step =
      ops::value_of(call, formula, options.step, is_floating(dtype) ? dtype : DType::int64);
  if (count > 0 && !is_floating(dtype)) {
    ops::require_value(call, options.start + options.step * static_cast<double>(count - 1), dtype);
  }
  return formula.evaluate(call, start + step * formula.position(0),
                          ops::dense_layout(call, {count}, dtype));
}

Tensor tril(const Tensor& x, std::int64_t diagonal, SourceLine where) {
  return ops::keep(ops::Call("tril", {x}, where), x, ops::Triangle::lower, diagonal);
}

Tensor triu(const Tensor& x, std::int64_t diagonal, SourceLine where) {
  return ops::keep(ops::Call("triu", {x}, where), x, ops::Triangle::upper, diagonal);
}

}  // namespace reprise
