"""Sorting, and the largest or smallest elements along an axis."""

import torch

import reprise as rp
from reprise.torch._lowerings.registry import Call, is_floating, lowers, require

aten = torch.ops.aten

# One block of a GPU sorts each row, which does not suit a very long one.
_LONGEST_SORTED = 2**14


def _ranked(x: rp.Tensor, count: int, axis: int, largest: bool) -> list[rp.Tensor]:
    """Returns the first values and their indices, in a stable order in which NaN is the largest."""
    require(x.shape, "it sorts a single number")
    require(count <= _LONGEST_SORTED, "PyTorch sorts so long a row faster")
    if largest:
        return list(rp.top_k(x, count, axis))
    _, indices = rp.top_k(_in_reverse_order(x), count, axis)
    return [rp.gather(x, axis, indices), indices]


def _in_reverse_order(x: rp.Tensor) -> rp.Tensor:
    """Returns keys of which the largest belongs to the smallest element, and the least to NaN."""
    if not is_floating(x.dtype):
        return -1 - (x if x.dtype == rp.DType.int64 else rp.cast(x, rp.DType.int32))
    # The sum has no negative zero. Its bits order the magnitudes as integers do.
    wide = rp.cast(x, rp.DType.float32) + 0.0
    bits = wide.view(rp.Layout(rp.DType.int32, wide.shape, wide.layout.strides))
    lowest = -(2**31)
    return rp.where(rp.equal(x, x), rp.where(bits < 0, bits - lowest, -bits), lowest)


@lowers(aten.topk.default)
def _top_k(_: Call, x: rp.Tensor, count: int, axis: int, largest: bool, sort: bool) -> list[rp.Tensor]:
    require(x.dtype != rp.DType.boolean, "PyTorch ranks no booleans")
    return _ranked(x, count, axis, largest)


@lowers(aten.sort.default)
def _sort(_: Call, x: rp.Tensor, axis: int, descending: bool) -> list[rp.Tensor]:
    return _ranked(x, x.shape[axis] if x.shape else 1, axis, descending)


@lowers(aten.sort.stable)
def _stable_sort(call: Call, x: rp.Tensor, _: bool | None, axis: int, descending: bool) -> list[rp.Tensor]:
    return _sort(call, x, axis, descending)
