#pragma once

#include "ops/elementwise/formula.h"
#include "reprise/ops/elementwise.h"

namespace reprise::ops {

/// `cast` under the name of `call`, for an op that needs an operand dense.
[[nodiscard]] Tensor copy(const Call& call, const Tensor& x, DType dtype);

/// A copy with the dtype and strides of `layout`, which has the shape of `x` and no gaps.
[[nodiscard]] Tensor copy(const Call& call, const Tensor& x, const Layout& layout);

/// `x` itself if it already has that dtype and order, and else such a copy. Gradients pass through.
[[nodiscard]] Tensor arranged(const Tensor& x, const Layout& layout, SourceLine where);

/// The elements of `term`, which is a tensor of `dtype` or a number. It rejects a number that an
/// integer dtype, or the double that carries it, may not hold exactly.
[[nodiscard]] Value value_of(const Call& call, Formula& formula, const Term& term, DType dtype);

}  // namespace reprise::ops
