#pragma once

// The arithmetic of one row of logits, for both backends.

#include <cstdint>
#include <limits>

#include "base/element.h"
#include "ops/index_check/index_guard.h"
#include "ops/rows/normalizer.h"
#include "reprise/ops/losses.h"
#include "tensor/op.h"

namespace reprise::ops {

inline constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

// What `Rows::label` gives in place of a class.
inline constexpr std::int64_t kBadLabel = -1;
inline constexpr std::int64_t kIgnoredLabel = -2;

/// Where the logits and labels, an op's first two inputs, lie, and how their rows are scored.
struct Rows {
  std::int64_t count = 0;
  std::int64_t classes = 0;
  std::int64_t row_stride = 0;
  std::int64_t class_stride = 0;
  std::int64_t label_stride = 0;
  /// Of the gradient. Where there is none, it is that of the logits.
  std::int64_t gradient_row_stride = 0;
  bool wide_labels = false;
  bool ignores = false;
  std::int64_t ignore_index = 0;
  float smoothing = 0;
  Reduction reduction = Reduction::mean;
  IndexGuard guard;

  [[nodiscard]] static Rows of(const runtime::Signature& signature, const IndexGuard& guard) {
    const Layout& logits = signature.inputs[0];
    const Layout& labels = signature.inputs[1];
    return {.count = logits.shape[0],
            .classes = logits.shape[1],
            .row_stride = logits.strides[0],
            .class_stride = logits.strides[1],
            .label_stride = labels.strides[0],
            .gradient_row_stride = logits.strides[0],
            .wide_labels = labels.dtype == DType::int64,
            .guard = guard};
  }

  [[nodiscard]] static Rows of(const runtime::Signature& signature, const IndexGuard& guard,
                               const CrossEntropyOptions& options) {
    Rows rows = of(signature, guard);
    rows.ignores = true;
    rows.ignore_index = options.ignore_index;
    rows.smoothing = static_cast<float>(options.label_smoothing);
    rows.reduction = options.reduction;
    return rows;
  }

  [[nodiscard]] static Rows of_gradient(const runtime::Signature& signature,
                                        const IndexGuard& guard,
                                        const CrossEntropyOptions& options) {
    Rows rows = of(signature, guard, options);
    rows.gradient_row_stride = signature.outputs[0].strides[0];
    return rows;
  }

  [[nodiscard]] REPRISE_HOST_DEVICE std::int64_t given_label(const void* labels,
                                                             std::int64_t row) const {
    return wide_labels ? static_cast<const std::int64_t*>(labels)[row * label_stride]
                       : static_cast<const std::int32_t*>(labels)[row * label_stride];
  }

  [[nodiscard]] REPRISE_HOST_DEVICE std::int64_t label(const void* labels, std::int64_t row) const {
    const std::int64_t value = given_label(labels, row);
    if (ignores && value == ignore_index) return kIgnoredLabel;
    return value >= 0 && value < classes ? value : kBadLabel;
  }

  /// For a row with `kBadLabel`. It is no part of `label`, where a branch would make a GPU wait for
  /// the label before it loads the logits.
  REPRISE_HOST_DEVICE void report(const void* labels, std::int64_t row) const {
    guard.report(given_label(labels, row), classes);
  }

  /// `logit_sum` counts only with smoothing: without it, a logit of -inf must not make a NaN.
  [[nodiscard]] REPRISE_HOST_DEVICE float loss(const Normalizer& normalizer, float at_label,
                                               float logit_sum) const {
    const float sharp = normalizer.loss(at_label);
    if (smoothing == 0) return sharp;
    const float uniform = normalizer.loss(logit_sum / static_cast<float>(classes));
    return (1 - smoothing) * sharp + smoothing * uniform;
  }

  /// The probabilities that the softmax is drawn toward.
  struct Targets {
    float at_label;
    float elsewhere;
  };
  [[nodiscard]] REPRISE_HOST_DEVICE Targets targets() const {
    const float share = smoothing / static_cast<float>(classes);
    return {.at_label = 1 - smoothing + share, .elsewhere = share};
  }
};

/// The distance between the gradients of neighbouring rows' losses, an op's third input.
inline std::int64_t gradient_stride(const runtime::Signature& signature) {
  const Layout& gradient = signature.inputs[2];
  return gradient.shape.rank() == 0 ? 0 : gradient.strides[0];
}

}  // namespace reprise::ops
