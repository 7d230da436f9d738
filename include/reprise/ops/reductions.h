#pragma once

// Ops along axes. Floating ones accumulate in float32 or better, in a fixed order.

#include <cstdint>
#include <vector>

#include "reprise/tensor.h"
#include "reprise/visibility.h"

namespace REPRISE_API reprise {

struct ReduceOptions {
  std::vector<int> axes;   ///< All axes if empty.
  bool keep_axes = false;  ///< Leaves each reduced axis in the result, with size 1.
};

/// Integers and booleans add up to an int64.
[[nodiscard]] Tensor sum(const Tensor& x, const ReduceOptions& options = {},
                         SourceLine where = SourceLine::current());
[[nodiscard]] Tensor mean(const Tensor& x, const ReduceOptions& options = {},
                          SourceLine where = SourceLine::current());
/// The squared deviations over their count less `correction`.
[[nodiscard]] Tensor variance(const Tensor& x, const ReduceOptions& options = {},
                              double correction = 1, SourceLine where = SourceLine::current());
/// As PyTorch's `amax`: NaN wins, and ties share the gradient evenly.
[[nodiscard]] Tensor max(const Tensor& x, const ReduceOptions& options = {},
                         SourceLine where = SourceLine::current());
[[nodiscard]] Tensor min(const Tensor& x, const ReduceOptions& options = {},
                         SourceLine where = SourceLine::current());
/// The int64 row-major position, among the reduced axes, of the first largest or smallest
/// element, or of the first NaN.
[[nodiscard]] Tensor argmax(const Tensor& x, const ReduceOptions& options = {},
                            SourceLine where = SourceLine::current());
[[nodiscard]] Tensor argmin(const Tensor& x, const ReduceOptions& options = {},
                            SourceLine where = SourceLine::current());

/// The logarithm of the sum of exponentials, without overflow. Integers give a float32.
[[nodiscard]] Tensor logsumexp(const Tensor& x, const ReduceOptions& options = {},
                               SourceLine where = SourceLine::current());
/// Whether any element, or every one, is not zero. The result is boolean for every dtype.
[[nodiscard]] Tensor any(const Tensor& x, const ReduceOptions& options = {},
                         SourceLine where = SourceLine::current());
[[nodiscard]] Tensor all(const Tensor& x, const ReduceOptions& options = {},
                         SourceLine where = SourceLine::current());

/// A row that is all -inf gives NaN.
[[nodiscard]] Tensor softmax(const Tensor& x, int axis = -1,
                             SourceLine where = SourceLine::current());
[[nodiscard]] Tensor log_softmax(const Tensor& x, int axis = -1,
                                 SourceLine where = SourceLine::current());

/// For a framework's own backward pass: the gradient of the operand of a `softmax`, from its result
/// and that one's gradient.
[[nodiscard]] Tensor softmax_gradient(const Tensor& result, const Tensor& result_gradient,
                                      int axis = -1, SourceLine where = SourceLine::current());

/// Integers and booleans add up to an int64.
[[nodiscard]] Tensor cumsum(const Tensor& x, int axis, SourceLine where = SourceLine::current());

struct TopK {
  Tensor values;
  Tensor indices;  ///< int64.
};

/// The `k` largest along `axis`, largest first. Of equal ones, the earlier comes first. NaN is the
/// largest of all.
[[nodiscard]] TopK top_k(const Tensor& x, std::int64_t k, int axis = -1,
                         SourceLine where = SourceLine::current());

struct SortOptions {
  int axis = -1;
  bool descending = false;
};

/// All elements along an axis in order, and where each was. It is stable: equal ones keep their
/// order. NaN is the largest of all.
[[nodiscard]] TopK sort(const Tensor& x, const SortOptions& options = {},
                        SourceLine where = SourceLine::current());
/// The indices of `sort` alone.
[[nodiscard]] Tensor argsort(const Tensor& x, const SortOptions& options = {},
                             SourceLine where = SourceLine::current());

/// For each row of the last axis, an int64 index drawn with the probabilities `softmax(logits)`. It
/// takes one draw from the device's random sequence. A logit of -inf is never drawn, unless the row
/// has no other.
[[nodiscard]] Tensor sample_categorical(const Tensor& logits,
                                        SourceLine where = SourceLine::current());

}  // namespace reprise
