#pragma once

// The two halves of the `Autocast` policy, and the arithmetic that comes of it.

#include <string_view>

#include "record/issue.h"

namespace reprise::ops {

/// For an op on tensor cores: `x` in the policy's dtype, cast under the name "cast" if need be. A
/// tensor that is undefined or not floating is returned as it is.
[[nodiscard]] Tensor narrowed(const Tensor& x, SourceLine where);

/// For an op that needs range: the dtype of its result for an operand of `dtype`.
[[nodiscard]] DType widened(DType dtype);

/// `Op::arithmetic` of an op on tensor cores, whose operands all have the dtype of its first input.
[[nodiscard]] std::string_view matmul_arithmetic(const Device& device,
                                                 const runtime::Signature& signature);

}  // namespace reprise::ops
