#pragma once

// Matrix products, of one floating dtype. The planner fuses a following `relu` into them.

#include "reprise/tensor.h"
#include "reprise/visibility.h"

namespace REPRISE_API reprise {

/// [..., m, k] × [..., k, n], where the leading axes broadcast. A vector counts as one row on the
/// left and one column on the right. Transposed operands are not copied.
[[nodiscard]] Tensor matmul(const Tensor& a, const Tensor& b,
                            SourceLine where = SourceLine::current());

/// `x` × `weight`ᵀ + `bias`, for [..., in], [out, in] and [out]. The bias may be undefined.
[[nodiscard]] Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                            SourceLine where = SourceLine::current());

}  // namespace reprise
