"""Reads and writes at indices, and their gradients.

On a GPU, an index out of range raises its error only at a later call, or as the process ends. Until
then a floating result shows it as NaN.
"""

import math
from collections.abc import Callable
from typing import Any

import torch

import reprise as rp
from reprise.torch._lowerings.registry import (
    Call,
    Term,
    gradients_of,
    is_floating,
    lowers,
    require,
    to,
    without_repeats,
)
from reprise.torch._lowerings.selection import Selection, along
from reprise.torch._private import PrivateOps, is_of_backward

aten = torch.ops.aten

Write = Callable[[rp.Tensor, int, rp.Tensor, rp.Tensor], rp.Tensor]


@lowers(aten.embedding.default)
def _embedding(_: Call, table: rp.Tensor, indices: rp.Tensor, *options: Any) -> rp.Tensor:
    return rp.embedding(indices, table)


@lowers(aten.embedding_dense_backward.default)
def _embedding_backward(
    call: Call, gradient: rp.Tensor, indices: rp.Tensor, _: int, padding: int, by_frequency: bool
) -> Any:
    require(not by_frequency, "it scales by frequency")
    if padding >= 0:
        gradient = rp.where(
            rp.reshape(rp.equal(indices, padding), (*indices.shape, 1)), 0, gradient
        )
    table = call.device.empty(call.shape, dtype=call.dtype)
    return gradients_of(lambda x: rp.embedding(indices, x), [table], [True], gradient)[0]


@lowers(aten.gather.default)
def _gather(_: Call, x: rp.Tensor, axis: int, indices: rp.Tensor, is_sparse: bool) -> rp.Tensor:
    return rp.gather(x, axis, indices)


@lowers(aten.index_select.default)
def _index_select(call: Call, x: rp.Tensor, axis: int, indices: rp.Tensor) -> rp.Tensor:
    return along(x, axis, indices).read()


@lowers(aten.index.Tensor, PrivateOps.unsafe_index)
def _index(_: Call, x: rp.Tensor, indices: list[rp.Tensor | None]) -> rp.Tensor:
    return Selection(x, indices).read()


def _showing_errors(call: Call, write: Write) -> Write:
    """A write out of range is dropped, so on a GPU it makes NaN of the result's first element."""

    def showing(x: rp.Tensor, axis: int, indices: rp.Tensor, updates: rp.Tensor) -> rp.Tensor:
        result = write(x, axis, indices, updates)
        if 0 not in indices.shape:
            distinct = without_repeats(indices)
            # The largest of floats joins the kernel that compares.
            is_bad = rp.max(rp.where((distinct < 0) | (distinct >= x.shape[axis]), 1.0, 0.0)) > 0
            first = result[(0,) * len(x.shape)]
            rp.assign(first, rp.where(is_bad, math.nan, first))
        return result

    # A gradient is written at the indices that its forward op has read.
    is_late = call.form.device.type == "cuda" and not is_of_backward(call.node)
    return showing if is_late and is_floating(call.dtype) else write


def _as_updates(call: Call, value: Term) -> rp.Tensor:
    if isinstance(value, rp.Tensor):
        require(value.dtype == call.dtype, "its operands differ in dtype")
        return value
    if is_floating(call.dtype):
        largest = torch.finfo(call.form.dtype).max
        require(not largest < abs(value) < math.inf, "its dtype does not hold the value")
    return rp.full(call.device, [], value, call.dtype)


def _scatter_with(
    call: Call, write: Write, x: rp.Tensor, axis: int, indices: rp.Tensor, value: Term
) -> rp.Tensor:
    updates = _as_updates(call, value)
    if isinstance(value, rp.Tensor):
        # PyTorch takes updates that reach further than the indices.
        require(len(updates.shape) == len(indices.shape), "its operands differ in rank")
        updates = updates[tuple(slice(size) for size in indices.shape)]
    else:
        updates = rp.broadcast_to(updates, indices.shape)
    require(x.shape, "it indexes a single number")
    return _showing_errors(call, write)(x, axis, indices, updates)


@lowers(aten.scatter_add.default)
def _scatter_add(call: Call, *args: Any) -> rp.Tensor:
    return _scatter_with(call, rp.scatter_add, *args)


@lowers(aten.scatter.src, aten.scatter.value)
def _scatter(call: Call, *args: Any) -> rp.Tensor:
    return _scatter_with(call, rp.scatter, *args)


def _write_along(call: Call, write: Write, selection: Selection, updates: rp.Tensor) -> rp.Tensor:
    """For ops that do not broadcast their updates."""
    require(updates.shape == selection.shape, "its updates do not have the shape of their place")
    return selection.write(_showing_errors(call, write), _as_updates(call, updates))


@lowers(aten.index_add.default)
def _index_add(
    call: Call, x: rp.Tensor, axis: int, indices: rp.Tensor, updates: rp.Tensor, alpha: float
) -> rp.Tensor:
    terms = updates if alpha == 1 else updates * alpha
    return _write_along(call, rp.scatter_add, along(x, axis, indices), terms)


@lowers(aten.index_copy.default)
def _index_copy(
    call: Call, x: rp.Tensor, axis: int, indices: rp.Tensor, updates: rp.Tensor
) -> rp.Tensor:
    require(indices.dtype == rp.DType.int64, "its indices are not int64")
    return _write_along(call, rp.scatter, along(x, axis, indices), updates)


@lowers(aten.index_fill.int_Scalar)
def _index_fill(call: Call, x: rp.Tensor, axis: int, indices: rp.Tensor, value: float) -> rp.Tensor:
    require(indices.dtype == rp.DType.int64, "its indices are not int64")
    selection = along(x, axis, indices, wraps=True)
    return selection.write(_showing_errors(call, rp.scatter), _as_updates(call, value))


@lowers(aten.index_put.default, PrivateOps.unsafe_index_put)
def _index_put(
    call: Call, x: rp.Tensor, indices: list[rp.Tensor | None], updates: rp.Tensor, adds: bool
) -> rp.Tensor:
    updates = _as_updates(call, updates)
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) == 1 and given[0][1].dtype == rp.DType.boolean:
        return _put_where(x, *given[0], updates, adds=adds)
    write = _showing_errors(call, rp.scatter_add if adds else rp.scatter)
    return Selection(x, indices).write(write, updates)


def _put_where(
    x: rp.Tensor, first: int, mask: rp.Tensor, updates: rp.Tensor, *, adds: bool
) -> rp.Tensor:
    end = first + len(mask.shape)
    require(mask.shape and x.shape[first:end] == mask.shape, "its mask has another shape")
    later = x.shape[end:]
    inner = updates.shape[max(len(updates.shape) - len(later), 0) :]
    is_same_for_all = math.prod(inner) == updates.layout.element_count
    require(is_same_for_all, "the count of its updates depends on the data")
    updates = rp.broadcast_to(rp.reshape(updates, inner), later)
    chosen = rp.reshape(mask, (*mask.shape, *[1] * len(later)))
    return rp.where(chosen, x + updates if adds else updates, x)


def _ranks(mask: rp.Tensor, shape: tuple[int, ...]) -> tuple[rp.Tensor, rp.Tensor, int]:
    """Returns the mask as a column, how many of its rows hold before each, and their width.

    A row is the last axes, along which the mask repeats, as it does over a token's features.
    """
    require(mask.dtype == rp.DType.boolean, "its mask is not boolean")
    mask = rp.broadcast_to(mask, shape)
    distinct = without_repeats(mask).shape
    first = max((axis + 1 for axis, size in enumerate(distinct) if size > 1), default=0)
    width = math.prod(shape[first:])
    column = rp.reshape(mask[(..., *[0] * (len(shape) - first))], (-1, 1))
    return column, rp.where(column, rp.cumsum(column, 0) - 1, 0), width


@lowers(aten.masked_scatter.default)
def _masked_scatter(call: Call, x: rp.Tensor, mask: rp.Tensor, source: rp.Tensor) -> rp.Tensor:
    require(x.shape == call.shape and 0 not in x.shape, "it is empty, or broadcasts its target")
    column, ranks, width = _ranks(mask, x.shape)
    count = source.layout.element_count // width
    require(count > 0, "its source is empty")
    rows = rp.reshape(rp.reshape(_as_updates(call, source), [-1])[: count * width], (count, width))
    taken = rp.embedding(rp.reshape(ranks, [-1]), rows)
    return rp.reshape(rp.where(column, taken, rp.reshape(x, taken.shape)), x.shape)


@lowers(aten.masked_scatter_backward.default)
def _masked_scatter_backward(call: Call, gradient: rp.Tensor, mask: rp.Tensor, _: Any) -> rp.Tensor:
    require(0 not in gradient.shape, "it is empty")
    column, ranks, width = _ranks(mask, gradient.shape)
    count, rest = divmod(call.form.element_count, width)
    require(count > 0, "its source is empty")
    terms = rp.where(column, rp.reshape(gradient, (-1, width)), 0)
    zeros = rp.broadcast_to(rp.full(call.device, [], 0, call.dtype), (count, width))
    sums = rp.scatter_add(zeros, 0, rp.broadcast_to(ranks, terms.shape), to(terms, call.dtype))
    flat = rp.reshape(sums, [-1])
    return rp.reshape(rp.pad(flat, [0, rest]) if rest else flat, call.shape)
