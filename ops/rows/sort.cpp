// Sorting, as the `top_k` of whole rows.

#include "ops/view/pieces.h"
#include "reprise/gradients.h"
#include "reprise/ops/elementwise.h"
#include "reprise/ops/indexing.h"
#include "reprise/ops/reductions.h"
#include "reprise/ops/views.h"

namespace reprise {
namespace ops {
namespace {

// `top_k` puts the earlier of equal elements first. So the order of a flipped row, read backwards,
// ascends and is stable too, for every dtype and with NaN last.
Tensor stable_order(const Call& call, const Tensor& x, const SortOptions& options) {
  const SourceLine where = call.label().where;
  const int axis = axis_of(call, x.shape(), options.axis);
  const std::int64_t length = x.shape()[axis];
  const Tensor keys = stop_gradient(x);
  if (options.descending) return top_k(keys, length, axis, where).indices;
  const Tensor from_the_end = top_k(flip(keys, {axis}, where), length, axis, where).indices;
  return Term(length - 1, where) - flip(from_the_end, {axis}, where);
}

}  // namespace
}  // namespace ops

TopK sort(const Tensor& x, const SortOptions& options, SourceLine where) {
  const ops::Call call("sort", {x}, where);
  const Scope scope("sort");
  const Tensor order = ops::stable_order(call, x, options);
  return {.values = gather(x, options.axis, order, where), .indices = order};
}

Tensor argsort(const Tensor& x, const SortOptions& options, SourceLine where) {
  const ops::Call call("argsort", {x}, where);
  const Scope scope("argsort");
  return ops::stable_order(call, x, options);
}

}  // namespace reprise
