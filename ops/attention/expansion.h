#pragma once

#include <span>

#include "ops/attention/attention.h"

namespace reprise::ops {

/// In float32, a mask below this leaves nothing of the score that is added to it.
inline constexpr double kSwampingMask = -0x1p29;

struct Attended {
  Tensor result;
  bool is_fused = false;
};

/// Issues the ops that compute `op`, with their history: one fused kernel where there is one, and
/// else matmuls and a softmax.
[[nodiscard]] Attended attend(const Call& call, const Attention& op,
                              std::span<const Tensor> inputs);

}  // namespace reprise::ops
