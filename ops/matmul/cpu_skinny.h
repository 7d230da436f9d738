#pragma once

#include <optional>

#include "ops/matmul/matmul.h"

namespace reprise::ops {

/// A kernel for a matmul with one short side, whose time is that of moving its one large matrix. It
/// passes over that once, where it lies and in its own dtype, and adds in float32 in an order that
/// does not depend on the threads. There is none unless a side has at most `longest` elements.
[[nodiscard]] std::optional<Kernel> skinny_matmul(const MatmulProblem& product,
                                                  std::int64_t longest);

}  // namespace reprise::ops
