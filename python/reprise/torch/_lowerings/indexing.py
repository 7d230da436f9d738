"""Reads at indices.

PyTorch raises an error for an index out of range. Reprise reads NaN, which shows too. It would read
zero from a table of integers and drop a write, which would not, so those ops stay in PyTorch.
"""

from typing import Any

import torch

import reprise as rp
from reprise.torch._lowerings.registry import Call, gradients_of, is_floating, lowers, require

aten = torch.ops.aten


def _check_table(call: Call) -> None:
    require(is_floating(call.dtype), "an index out of range would not show in integers")


@lowers(aten.embedding.default)
def _embedding(call: Call, table: rp.Tensor, indices: rp.Tensor, *_: Any) -> rp.Tensor:
    _check_table(call)
    return rp.embedding(indices, table)


@lowers(aten.embedding_dense_backward.default)
def _embedding_backward(
    call: Call, gradient: rp.Tensor, indices: rp.Tensor, _: int, padding: int, by_frequency: bool
) -> Any:
    require(not by_frequency, "it scales by frequency")
    rows = indices if padding < 0 else rp.where(rp.equal(indices, padding), -1, indices)
    table = call.device.empty(call.shape, dtype=call.dtype)
    return gradients_of(lambda x: rp.embedding(rows, x), [table], [True], gradient)[0]


@lowers(aten.gather.default)
def _gather(call: Call, x: rp.Tensor, axis: int, indices: rp.Tensor, _: bool) -> rp.Tensor:
    _check_table(call)
    return rp.gather(x, axis, indices)


@lowers(aten.index_select.default)
def _index_select(call: Call, x: rp.Tensor, axis: int, indices: rp.Tensor) -> rp.Tensor:
    _check_table(call)
    require(x.shape, "it indexes a single number")
    count = indices.layout.element_count
    along, shape = [1] * len(x.shape), list(x.shape)
    along[axis] = shape[axis] = count
    picked = rp.gather(x, axis, rp.broadcast_to(rp.reshape(indices, along), shape))
    return rp.reshape(picked, call.shape)


@lowers(aten.index.Tensor)
def _index(call: Call, x: rp.Tensor, indices: list[rp.Tensor | None]) -> rp.Tensor:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    require(len(given) == 1, "it indexes several axes")
    ((axis, index),) = given
    require(index.dtype in (rp.DType.int32, rp.DType.int64), "it indexes with a mask")
    return _index_select(call, x, axis, rp.where(rp.less(index, 0), index + x.shape[axis], index))
