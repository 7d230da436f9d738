#pragma once

// The two halves of the `Autocast` policy.

#include "runtime/issue.h"

namespace reprise::ops {

/// For an op on tensor cores: `x` in the policy's dtype, cast under the name "cast" if need be. A
/// tensor that is undefined or not floating is returned as it is.
[[nodiscard]] Tensor narrowed(const Tensor& x, SourceLine where);

/// For an op that needs range: the dtype of its result for an operand of `dtype`.
[[nodiscard]] DType widened(DType dtype);

}  // namespace reprise::ops
