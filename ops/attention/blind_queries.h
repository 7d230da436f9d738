#pragma once

#include "ops/base/op_of.h"

namespace reprise::ops {

/// Runs after cuDNN on the operands of a `FusedAttention` that `has_blind`, and writes zeros over
/// the result of each query that may look nowhere.
[[nodiscard]] Kernel clear_blind_queries(const Signature& signature);

}  // namespace reprise::ops
