#pragma once

// Ops with int32 or int64 indices. An index out of range never touches memory, and the host's next
// use of a result throws `IndexOutOfRange`. Sums over repeated indices come in a fixed order on a
// device opened as deterministic.

#include <cstdint>
#include <vector>

#include "reprise/ops/elementwise.h"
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

/// For each of `indices` [...], a row of zeros with a one at that index, as [..., classes].
[[nodiscard]] Tensor one_hot(const Tensor& indices, std::int64_t classes,
                             DType dtype = DType::int64, SourceLine where = SourceLine::current());

/// A copy of what PyTorch's `x[indices[0], indices[1], ...]` selects, where an undefined tensor is
/// `:`. The indices broadcast against each other, and a negative one counts from the end. Their
/// axes take the place of the indexed ones, or come first if a whole axis lies between those. A
/// boolean mask is refused, since the result's shape would depend on its values.
[[nodiscard]] Tensor index(const Tensor& x, const std::vector<Tensor>& indices,
                           SourceLine where = SourceLine::current());

/// Writes `values` over those elements, in place, as `overwrite` does. Of several for one element,
/// one wins as in `scatter`. The only index may also be a boolean mask over one or more axes, and
/// `values` then broadcast to the axes after those.
void index_put(const Tensor& x, const std::vector<Tensor>& indices, const Term& values);

}  // namespace reprise
