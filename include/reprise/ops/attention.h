#pragma once

#include <optional>

#include "reprise/tensor.h"
#include "reprise/visibility.h"

namespace REPRISE_API reprise {

struct AttentionOptions {
  /// Query `i` sees the keys up to `i`.
  bool causal = false;
  /// Broadcasts to [batch, heads, queries, keys]. A boolean mask is true where a query may look,
  /// and a floating one is added to the scores. A query that may look nowhere gives zeros.
  Tensor mask;
  /// Of the attention weights. Unless it is zero, it takes one draw from the random sequence.
  double dropout = 0;
  /// Of the scores: 1 / sqrt(width) by default.
  std::optional<double> scale;
};

/// Scaled dot-product attention of `query` [batch, heads, queries, width] over `key` and `value`
/// [batch, key heads, keys, width], where the key heads divide the heads. It runs as fused kernels
/// where those apply, and else as ordinary ops.
[[nodiscard]] Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value,
                               const AttentionOptions& options = {},
                               SourceLine where = SourceLine::current());

}  // namespace reprise
