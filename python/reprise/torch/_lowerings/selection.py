"""PyTorch's indexing by tensors, as Reprise's indexing along one axis."""

import math
from collections.abc import Callable, Sequence

import reprise as rp
from reprise.torch._forms import inverse, memory_order
from reprise.torch._lowerings.registry import require


class Selection:
    """The elements `x[indices]`. The indexed axes become one, and the others keep their order in
    memory, so that what lies together in `x` moves together."""

    def __init__(
        self, x: rp.Tensor, indices: Sequence[rp.Tensor | None], *, wraps: bool = True
    ) -> None:
        """Without `wraps` there is one index, and a negative one is out of range."""
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        sizes = [x.shape[axis] for axis in given]
        positions = _positions(sizes, list(given.values())) if wraps else given[min(given)]
        outer, inner = _around(x, list(given))
        self._order = [*outer, *given, *inner]
        self._x = rp.permute(x, self._order)
        self._axis = len(outer)
        before, after = ([x.shape[axis] for axis in axes] for axes in (outer, inner))
        count = positions.layout.element_count
        self._table = rp.reshape(self._x, (*before, math.prod(sizes), *after))
        column = rp.reshape(positions, (count, *[1] * len(after)))
        self._indices = rp.broadcast_to(column, (*before, count, *after))
        self._own_shape = (*before, *positions.shape, *after)

        # The axes of the indices stand where the indexed ones did, or first if those are apart.
        new = list(range(len(x.shape), len(x.shape) + len(positions.shape)))
        others = sorted(outer + inner)
        place = min(given) if max(given) - min(given) < len(given) else 0
        ours, theirs = [*outer, *new, *inner], [*others[:place], *new, *others[place:]]
        self._to_theirs = [ours.index(axis) for axis in theirs]
        self.shape = tuple(self._own_shape[axis] for axis in self._to_theirs)

    def read(self) -> rp.Tensor:
        found = rp.gather(self._table, self._axis, self._indices)
        return rp.permute(rp.reshape(found, self._own_shape), self._to_theirs)

    def write(self, write: Callable[..., rp.Tensor], updates: rp.Tensor) -> rp.Tensor:
        """Returns all of `x`. `write` is like `rp.scatter`, and `updates` broadcast to `shape`."""
        surplus = max(len(updates.shape) - len(self.shape), 0)
        if surplus and math.prod(updates.shape[:surplus]) == 1:
            updates = rp.reshape(updates, updates.shape[surplus:])
        own = rp.permute(rp.broadcast_to(updates, self.shape), inverse(self._to_theirs))
        table = write(self._table, self._axis, self._indices, rp.reshape(own, self._indices.shape))
        return rp.permute(rp.reshape(table, self._x.shape), inverse(self._order))


def along(x: rp.Tensor, axis: int, indices: rp.Tensor, *, wraps: bool = False) -> Selection:
    """Selects by a list of indices along one axis."""
    require(x.shape, "it indexes a single number")
    require(len(indices.shape) <= 1, "its indices are no list")
    skipped: list[rp.Tensor | None] = [None] * (axis % len(x.shape))
    return Selection(
        x, [*skipped, rp.reshape(indices, [indices.layout.element_count])], wraps=wraps
    )


def _around(x: rp.Tensor, indexed: Sequence[int]) -> tuple[list[int], list[int]]:
    """Returns the other axes from the outermost in memory on, split at the last indexed one."""
    strides = x.layout.strides
    axes = list(range(len(strides))) if 0 in strides else memory_order(strides)
    last = max(map(axes.index, indexed))
    return [axis for axis in axes[:last] if axis not in indexed], axes[last + 1 :]


def _positions(sizes: Sequence[int], indices: Sequence[rp.Tensor]) -> rp.Tensor:
    """Returns row-major positions, or one out of range where any index is.

    For a single axis that is the index itself, so that the error names it.
    """
    positions = None
    for size, given in zip(sizes, indices, strict=True):
        require(given.dtype in (rp.DType.int32, rp.DType.int64), "it indexes with a mask")
        index = rp.cast(given, rp.DType.int64)
        own = rp.where((index < 0) & (index >= -size), index + size, index)
        if len(sizes) == 1:
            return own
        is_inside = (own >= 0) & (own < size)
        positions = rp.where(is_inside, own if positions is None else positions * size + own, -1)
    assert positions is not None
    return positions
