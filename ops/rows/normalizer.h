#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "base/element.h"

namespace reprise::ops {

/// An exponential, in the simple steps that `parallel_for` counts.
inline constexpr std::int64_t kWorkPerLogit = 8;

/// The softmax of a logit is exp(logit - largest) / sum. The two are kept apart because
/// largest + log(sum) would round the second away when the logits are large.
struct Normalizer {
  float largest = -std::numeric_limits<float>::infinity();
  float sum = 0;

  /// The negative log-softmax.
  [[nodiscard]] REPRISE_HOST_DEVICE float loss(float logit) const {
    return ::logf(sum) - (logit - largest);
  }
};

}  // namespace reprise::ops
