#include "reprise/ops/factories.h"

#include <fmt/format.h>

#include "ops/base/operands.h"
#include "ops/formula/copy.h"
#include "reprise/ops/views.h"
#include "reprise/random.h"

namespace reprise {
namespace ops {
namespace {

Layout layout_after(const Call& call, const Tensor& x, std::optional<DType> dtype) {
  return layout_like(call, x, dtype.value_or(x.dtype()));
}

Tensor constant_like(const Call& call, const Tensor& x, double value, std::optional<DType> dtype) {
  const Layout layout = layout_after(call, x, dtype);
  Formula formula;
  return formula.evaluate(call, value_of(call, formula, value, layout.dtype), layout);
}

// Both fills take 0 and 1 for their standard form.
Tensor drawn(const Call& call, const Layout& layout, decltype(&fill_normal) fill) {
  Tensor result = call.allocate(layout);
  require_floating(call, result);
  fill(result, 0, 1, call.label().where);
  return result;
}

}  // namespace
}  // namespace ops

Tensor rand(const Device& device, const Shape& shape, DType dtype, SourceLine where) {
  const ops::Call call("rand", device, where);
  return ops::drawn(call, ops::dense_layout(call, shape, dtype), fill_uniform);
}

Tensor randn(const Device& device, const Shape& shape, DType dtype, SourceLine where) {
  const ops::Call call("randn", device, where);
  return ops::drawn(call, ops::dense_layout(call, shape, dtype), fill_normal);
}

Tensor randint(const Device& device, const Shape& shape, std::int64_t low, std::int64_t high,
               SourceLine where) {
  const ops::Call call("randint", device, where);
  const std::uint64_t count = static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low);
  if (high <= low || count > std::uint64_t{1} << 32U) {
    call.reject(fmt::format("it needs low < high, at most 2^32 apart, not {} and {}", low, high));
  }
  const Layout layout = ops::dense_layout(call, shape, DType::int64);
  // A uniform number has 24 bits. Two make any value as likely as another, to one part in 2^16.
  constexpr std::int64_t kSteps = 0x1000000;
  const Scope scope("randint");
  const Tensor uniform = rand(device, {2, layout.element_count()}, DType::float32, where);
  const std::vector<Tensor> halves =
      unbind(cast(Term(uniform, where) * kSteps, DType::int64, where), 0, where);
  const Tensor bits = Term(Term(halves[0], where) * kSteps, where) + halves[1];
  const Tensor offsets = remainder({bits, where}, static_cast<std::int64_t>(count));
  return reshape(Term(offsets, where) + low, shape, where);
}

Tensor empty_like(const Tensor& x, std::optional<DType> dtype, SourceLine where) {
  const ops::Call call("empty_like", {x}, where);
  return call.allocate(ops::layout_after(call, x, dtype));
}

Tensor zeros_like(const Tensor& x, std::optional<DType> dtype, SourceLine where) {
  return ops::constant_like(ops::Call("zeros_like", {x}, where), x, 0, dtype);
}

Tensor ones_like(const Tensor& x, std::optional<DType> dtype, SourceLine where) {
  return ops::constant_like(ops::Call("ones_like", {x}, where), x, 1, dtype);
}

Tensor full_like(const Tensor& x, double value, std::optional<DType> dtype, SourceLine where) {
  return ops::constant_like(ops::Call("full_like", {x}, where), x, value, dtype);
}

Tensor rand_like(const Tensor& x, std::optional<DType> dtype, SourceLine where) {
  const ops::Call call("rand_like", {x}, where);
  return ops::drawn(call, ops::layout_after(call, x, dtype), fill_uniform);
}

Tensor randn_like(const Tensor& x, std::optional<DType> dtype, SourceLine where) {
  const ops::Call call("randn_like", {x}, where);
  return ops::drawn(call, ops::layout_after(call, x, dtype), fill_normal);
}

}  // namespace reprise
