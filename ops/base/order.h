#pragma once

// The order of axes in memory, which results take over from their operands.

#include <span>
#include <vector>

#include "record/issue.h"

namespace reprise::ops {

/// The axes of `shape` from the outermost in memory to the innermost, as `operands` have them.
/// Their axes line up at the last. Of two axes, the first operand that steps along both decides.
[[nodiscard]] Dims axes_in_memory(const Shape& shape, std::span<const Layout> operands);

/// Number `i` of the result is number `axes[i]` of `dims`.
[[nodiscard]] Dims permuted(const Dims& dims, const Dims& axes);

/// The axes with which `permute` undoes a `permute` with `axes`.
[[nodiscard]] std::vector<int> inverse_order(std::span<const int> axes);

/// A layout without gaps, whose `axes` go from the outermost in memory to the innermost.
[[nodiscard]] Layout dense_in_order(const Shape& shape, DType dtype, const Dims& axes);

/// One in the order of `axes_in_memory`.
[[nodiscard]] Layout layout_like(const runtime::Call& call, std::span<const Tensor> operands,
                                 const Shape& shape, DType dtype);

/// Likewise for a result of the shape of `x`.
[[nodiscard]] Layout layout_like(const runtime::Call& call, const Tensor& x, DType dtype);

}  // namespace reprise::ops
