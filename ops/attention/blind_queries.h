#pragma once

#include "ops/base/op_of.h"

namespace reprise::ops {

/// Runs after cuDNN on the operands of a `FusedAttention` that `has_blind`. A query that may look
/// nowhere gets a result of zeros, and a log-sum-exp beside which no score has a weight. So it also
/// has no part in any gradient.
[[nodiscard]] Kernel clear_blind_queries(const Signature& signature);

}  // namespace reprise::ops
