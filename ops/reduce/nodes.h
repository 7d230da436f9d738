#pragma once

#include "ops/reduce/reduce.h"

namespace reprise::ops {

/// Issues `op`, or nodes that do the same sooner. The result has the shape and dtype of `layout`,
/// and its axes in the order that they have in `x`, so that neighbouring results come from
/// neighbouring terms.
[[nodiscard]] Tensor issue_reduction(const Call& call, const Reduce& op, const Tensor& x,
                                     Layout layout, GradientRule gradient);

}  // namespace reprise::ops
