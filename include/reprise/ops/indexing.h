#pragma once

// Ops with int32 or int64 indices. An index out of range never touches memory, and the host's next
// use of a result throws `IndexOutOfRange`. Sums over repeated indices come in a fixed order on a
// device opened as deterministic.

#include <cstdint>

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

/// A copy of the `size` elements along `axis` from `offset` on. The device reads the offset, so a
/// new one needs no new plan. It has one element, or else the rank of `x` and one element along
/// `axis`, and is broadcast: each member of a batch may have its own.
[[nodiscard]] Tensor dynamic_slice(const Tensor& x, int axis, const Tensor& offset,
                                   std::int64_t size, SourceLine where = SourceLine::current());

/// Writes `update` over such a slice of `x`, in place, and touches no other element. A floating
/// update is cast to the dtype of `x`. Gradients pass it as they pass `overwrite`.
void dynamic_update_slice(const Tensor& x, int axis, const Tensor& offset, const Tensor& update,
                          SourceLine where = SourceLine::current());

/// The row of `table` [count, width] for each of `indices` [...], as [..., width].
[[nodiscard]] Tensor embedding(const Tensor& indices, const Tensor& table,
                               SourceLine where = SourceLine::current());

}  // namespace reprise
