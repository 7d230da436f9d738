#pragma once

// Ops with int32 or int64 indices. An index out of range never touches memory, and the host's next
// use of a result throws `IndexOutOfRange`. Sums over repeated indices come in a fixed order on a
// device opened as deterministic.

#include "reprise/tensor.h"
#include "reprise/visibility.h"

namespace REPRISE_API reprise {

/// For `axis` 0, result[i][j] = x[indices[i][j]][j]. Both have one rank.
[[nodiscard]] Tensor gather(const Tensor& x, int axis, const Tensor& indices,
                            SourceLine where = SourceLine::current());

/// A copy of `x` where, for `axis` 0, each updates[i][j] was added at [indices[i][j]][j].
[[nodiscard]] Tensor scatter_add(const Tensor& x, int axis, const Tensor& indices,
                                 const Tensor& updates, SourceLine where = SourceLine::current());

/// A copy of `x` where, for `axis` 0, each updates[i][j] was written at [indices[i][j]][j]. Of
/// several with one index, any may win, and on a deterministic device the last does. As in
/// PyTorch, each of them gets the gradient of that element.
[[nodiscard]] Tensor scatter(const Tensor& x, int axis, const Tensor& indices,
                             const Tensor& updates, SourceLine where = SourceLine::current());

/// The row of `table` [count, width] for each of `indices` [...], as [..., width].
[[nodiscard]] Tensor embedding(const Tensor& indices, const Tensor& table,
                               SourceLine where = SourceLine::current());

}  // namespace reprise
