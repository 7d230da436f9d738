#pragma once

// The gradient of a broadcast is a sum, and that of a sum a broadcast. So that elementwise ops need
// no header of ops/reduce, which is built on them, this one function of it is declared here.

#include "record/issue.h"

namespace reprise::ops {

/// The gradient of a broadcast from `shape`. It is `gradient` itself if nothing was repeated.
[[nodiscard]] Tensor sum_to(const runtime::Call& call, const Tensor& gradient, const Shape& shape);

}  // namespace reprise::ops
