#pragma once

// The dtype of a result whose operands' dtypes differ, by PyTorch's rules.

#include <initializer_list>

#include "reprise/ops/elementwise.h"

namespace reprise::ops {

/// The narrowest dtype that serves for both. Any floating one serves for every integer.
[[nodiscard]] DType promoted(DType a, DType b);

/// A tensor with axes outranks one without, and that outranks a number. The lesser counts only if
/// it is of a higher category: boolean, then integer, then floating.
[[nodiscard]] DType promoted(std::initializer_list<const Term*> terms);
[[nodiscard]] DType promoted(const Term& a, const Term& b);

/// For a function whose results are not whole: float32 unless `dtype` is floating.
[[nodiscard]] DType floating(DType dtype);

}  // namespace reprise::ops
