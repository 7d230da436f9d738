#include <fmt/format.h>

#include <cmath>

#include "ops/base/operands.h"
#include "ops/formula/formula.h"
#include "reprise/ops/elementwise.h"

namespace reprise {
namespace ops {
namespace {

// It is linear in `x`, so its gradient is itself with the same draw. That must have the same
// `layout` too, by which the random numbers are dealt.
Tensor drop(const Call& call, const Tensor& x, double probability, const random::Draw& draw,
            const Layout& layout) {
  const auto rule = [probability, offset = draw.offset](const Backward& back) {
    const Tensor& gradient = back.output_gradients[0];
    return std::vector{drop(Call("gradient", {gradient}, back.where), gradient, probability,
                            {.key = back.inputs[1], .offset = offset}, back.outputs[0].layout()),
                       Tensor()};
  };
  // The least random number that is at least `probability`, which a float holds exactly.
  const double threshold = std::ceil(probability * 0x1p24) * 0x1p-24;
  const double scale = probability < 1 ? 1 / (1 - probability) : 0;

  Formula formula;
  const Value scaled = scale * formula.read(x);
  const Value uniform = formula.uniform(draw);
  const Value kept = formula.real(threshold) <= uniform;
  return formula.evaluate(call, select(kept, scaled, formula.real(0)), layout,
                          differentiable(rule));
}

}  // namespace
}  // namespace ops

Tensor dropout(const Tensor& x, double probability, SourceLine where) {
  const ops::Call call("dropout", {x}, where);
  ops::require_floating(call, x);
  if (std::isnan(probability) || probability < 0 || probability > 1) {
    call.reject(fmt::format("the probability must be from 0 to 1, not {}", probability));
  }
  return ops::drop(call, x, probability, random::next_draw(call.device(), where),
                   ops::layout_like(call, x, x.dtype()));
}

}  // namespace reprise
