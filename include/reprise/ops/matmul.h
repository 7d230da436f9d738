#pragma once

// Matrix products, of one floating dtype. The planner fuses a following `relu` into them.

#include <string_view>
#include <vector>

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

/// Sums of products in Einstein's notation, such as "bij,bjk->bik", with `...` and broadcasting as
/// in PyTorch. The operands are multiplied from left to right. The result may have any order of
/// axes in memory, and may be a view of a single operand.
[[nodiscard]] Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands,
                            SourceLine where = SourceLine::current());

}  // namespace reprise
