#pragma once

// The arithmetic of one row of logits, for both backends.

#include <cmath>
#include <cstdint>
#include <limits>

#include "base/element.h"
#include "runtime/op.h"

namespace reprise::ops {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

/// Where the logits and labels, an op's first two inputs, lie.
struct Rows {
  std::int64_t count = 0;
  std::int64_t classes = 0;
  std::int64_t row_stride = 0;
  std::int64_t class_stride = 0;
  std::int64_t label_stride = 0;
  bool wide_labels = false;

  [[nodiscard]] static Rows of(const runtime::Signature& signature) {
    const Layout& logits = signature.inputs[0];
    const Layout& labels = signature.inputs[1];
    return {.count = logits.shape[0],
            .classes = logits.shape[1],
            .row_stride = logits.strides[0],
            .class_stride = logits.strides[1],
            .label_stride = labels.strides[0],
            .wide_labels = labels.dtype == DType::int64};
  }

  /// Negative for a label out of range.
  [[nodiscard]] REPRISE_HOST_DEVICE std::int64_t label(const void* labels, std::int64_t row) const {
    const std::int64_t value = wide_labels
                                   ? static_cast<const std::int64_t*>(labels)[row * label_stride]
                                   : static_cast<const std::int32_t*>(labels)[row * label_stride];
    return value < classes ? value : -1;
  }
};

/// The softmax of a logit is exp(logit - largest) / sum. The two are kept apart because
/// largest + log(sum) would round the second away when the logits are large.
struct Normalizer {
  float largest = -kInfinity;
  float sum = 0;

  [[nodiscard]] REPRISE_HOST_DEVICE float loss(float logit) const {
    return ::logf(sum) - (logit - largest);
  }
};

/// The first largest logit so far. As in PyTorch, NaN is the largest of all.
struct Prediction {
  float logit = -kInfinity;
  std::int64_t index = std::numeric_limits<std::int64_t>::max();

  REPRISE_HOST_DEVICE void merge(const Prediction& other) {
    const bool is_nan = std::isnan(logit);
    const bool other_is_nan = std::isnan(other.logit);
    const bool ties = other.logit == logit || (is_nan && other_is_nan);
    if (ties ? other.index < index : other_is_nan || other.logit > logit) *this = other;
  }
};

}  // namespace reprise::ops
