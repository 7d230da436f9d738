// Reductions that are written in other ones.

#include "ops/base/operands.h"
#include "ops/base/precision.h"
#include "ops/elementwise/promotion.h"
#include "reprise/gradients.h"
#include "reprise/ops/elementwise.h"
#include "reprise/ops/reductions.h"
#include "reprise/ops/views.h"

namespace reprise {
namespace ops {
namespace {

// No elements have no extreme, so those are counted instead.
Tensor any_of_truths(const Tensor& truths, const ReduceOptions& options, SourceLine where) {
  if (truths.layout().element_count() > 0) return max(truths, options, where);
  return greater({sum(truths, options, where), where}, 0);
}

}  // namespace
}  // namespace ops

Tensor logsumexp(const Tensor& x, const ReduceOptions& options, SourceLine where) {
  const runtime::Call call("logsumexp", {x}, where);
  const Scope scope("logsumexp");
  const DType dtype = ops::widened(ops::floating(x.dtype()));
  const Tensor wide = x.dtype() == DType::float32 ? x : cast(x, DType::float32, where);
  const auto log_of_sums = [&](const Tensor& exponents) {
    return log(sum(exp(exponents, where), options, where), where);
  };
  Tensor result;
  if (x.layout().element_count() == 0) {
    result = log_of_sums(wide);
  } else {
    // The result is the same for any finite shift, so that has no gradient.
    const Tensor top = max(stop_gradient(wide), {.axes = options.axes, .keep_axes = true}, where);
    const Tensor shift = reprise::where(is_finite(top, where), {top, where}, 0);
    result = log_of_sums(Term(wide, where) - shift);
    result = Term(result, where) + reshape(shift, result.shape(), where);
  }
  return dtype == DType::float32 ? result : cast(result, dtype, where);
}

Tensor any(const Tensor& x, const ReduceOptions& options, SourceLine where) {
  const runtime::Call call("any", {x}, where);
  const Scope scope("any");
  const Tensor truths = x.dtype() == DType::boolean ? x : cast(x, DType::boolean, where);
  return ops::any_of_truths(truths, options, where);
}

Tensor all(const Tensor& x, const ReduceOptions& options, SourceLine where) {
  const runtime::Call call("all", {x}, where);
  const Scope scope("all");
  return logical_not(ops::any_of_truths(logical_not(x, where), options, where), where);
}

}  // namespace reprise
