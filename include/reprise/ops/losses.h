#pragma once

// Losses. Each is computed and returned in float32.

#include <cstdint>

#include "reprise/tensor.h"
#include "reprise/visibility.h"

namespace REPRISE_API reprise {

/// How the losses of single rows or elements are combined.
enum class Reduction : std::uint8_t { mean, sum, none };

struct CrossEntropyOptions {
  /// Rows with this label count for nothing, in the mean's divisor too.
  std::int64_t ignore_index = -100;
  double label_smoothing = 0;
  Reduction reduction = Reduction::mean;

  bool operator==(const CrossEntropyOptions&) const = default;
};

/// The negative log-softmax of floating `logits` [batch, classes, ...] at int32 or int64 `labels`
/// [batch, ...], each of which is a row. After a label out of range, the host's next use of a
/// result throws `IndexOutOfRange`. Floating `labels` of the logits' shape are soft: they give each
/// class its probability, have a gradient too, and ignore no row.
[[nodiscard]] Tensor cross_entropy(const Tensor& logits, const Tensor& labels,
                                   const CrossEntropyOptions& options = {},
                                   SourceLine where = SourceLine::current());

/// The share of rows whose first largest logit is at the label. It has no gradient.
[[nodiscard]] Tensor accuracy(const Tensor& logits, const Tensor& labels,
                              SourceLine where = SourceLine::current());

/// For two floating tensors of one shape.
[[nodiscard]] Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& targets,
                                                      Reduction reduction = Reduction::mean,
                                                      SourceLine where = SourceLine::current());
[[nodiscard]] Tensor squared_error(const Tensor& x, const Tensor& targets,
                                   Reduction reduction = Reduction::mean,
                                   SourceLine where = SourceLine::current());

}  // namespace reprise
