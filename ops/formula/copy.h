#pragma once

#include "ops/formula/formula.h"
#include "reprise/ops/elementwise.h"

namespace reprise::ops {

/// A row-major copy under the name of `call`, for an op that needs an operand dense.
[[nodiscard]] Tensor copy(const Call& call, const Tensor& x, DType dtype);

/// A copy with the dtype and strides of `layout`, which has the shape of `x` and no gaps.
[[nodiscard]] Tensor copy(const Call& call, const Tensor& x, const Layout& layout);

/// `x` itself if it already has that dtype and order, and else such a copy. Gradients pass through.
[[nodiscard]] Tensor arranged(const Tensor& x, const Layout& layout, SourceLine where);

/// Rejects a number that the dtype, or the double that carries it, may not hold exactly.
void require_value(const Call& call, double number, DType integer_dtype);

/// The elements of `term` in the domain of `dtype`, to which it promotes. For an integer dtype, a
/// number must be one of its values.
[[nodiscard]] Value value_of(const Call& call, Formula& formula, const Term& term, DType dtype);

}  // namespace reprise::ops
