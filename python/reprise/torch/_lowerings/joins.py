"""Copies that join, pad or repeat tensors."""

from typing import Any

import torch

import reprise as rp
from reprise.torch._forms import empty_like
from reprise.torch._lowerings.registry import Call, lowers, require, to

aten = torch.ops.aten


@lowers(aten.cat.default)
def _concat(call: Call, parts: list[rp.Tensor], axis: int) -> rp.Tensor:
    # PyTorch lets an empty vector stand beside tensors of any rank.
    kept = [to(part, call.dtype) for part in parts if part.shape != (0,)] or parts
    return kept[0] if len(kept) == 1 else rp.concat(kept, axis)


@lowers(aten.stack.default)
def _stack(call: Call, parts: list[rp.Tensor], axis: int) -> rp.Tensor:
    return rp.stack([to(part, call.dtype) for part in parts], axis)


@lowers(aten.constant_pad_nd.default)
def _pad(_: Call, x: rp.Tensor, widths: list[int], value: float) -> rp.Tensor:
    return rp.pad(x, widths, value)


@lowers(aten.repeat.default)
def _repeat(call: Call, x: rp.Tensor, counts: list[int]) -> rp.Tensor:
    sizes = (1,) * (len(counts) - len(x.shape)) + x.shape
    x = rp.reshape(x, sizes)
    for axis, count in enumerate(counts):
        if count != 1:
            before, after = x.shape[:axis], x.shape[axis:]
            copies = rp.broadcast_to(rp.reshape(x, (*before, 1, *after)), (*before, count, *after))
            x = rp.reshape(copies, (*before, call.shape[axis], *after[1:]))
    return x


@lowers(aten.roll.default)
def _roll(_: Call, x: rp.Tensor, shifts: list[int], axes: list[int]) -> rp.Tensor:
    require(axes and 0 not in x.shape and x.shape, "it rolls no axis")
    result = empty_like(x)
    moves = [(result, x)]
    for axis, size in enumerate(x.shape):
        own = [n for n, a in zip(shifts, axes, strict=True) if a % len(x.shape) == axis]
        if shift := sum(own) % size:
            spans = [(shift, 0, size - shift), (0, size - shift, shift)]
            moves = [
                (rp.slice(into, axis, place, place + count), rp.slice(part, axis, at, at + count))
                for into, part in moves
                for place, at, count in spans
            ]
    for into, part in moves:
        rp.assign(into, part)
    return result


def _bounds(size: int, begin: int | None, end: int | None) -> tuple[int, int]:
    begin, end, _ = slice(begin, end).indices(size)
    return begin, max(begin, end)


def _padded_along(x: rp.Tensor, axis: int, before: int, after: int) -> rp.Tensor:
    return rp.pad(x, [0, 0] * (len(x.shape) - 1 - axis) + [before, after])


def _spread(x: rp.Tensor, axis: int, begin: int, step: int, size: int) -> rp.Tensor:
    """Returns zeros of `size` along `axis`, with `x` at every `step`th place from `begin` on."""
    axis %= len(x.shape)
    before, count, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if step > 1 and count > 1:
        places = rp.reshape(rp.arange(x.device, step), (step, *[1] * len(after)))
        zero = rp.full(x.device, [], 0, x.dtype)
        apart = rp.where(rp.equal(places, 0), rp.reshape(x, (*before, count, 1, *after)), zero)
        x = rp.reshape(apart, (*before, count * step, *after))
    rest = size - begin - x.shape[axis]
    return _padded_along(x, axis, begin, rest) if begin or rest else x


def _with_axis(x: rp.Tensor, shape: tuple[int, ...], axis: int) -> rp.Tensor:
    sizes = list(shape)
    sizes[axis] = 1
    return rp.reshape(x, sizes)


@lowers(aten.slice_backward.default)
def _slice_backward(
    call: Call, gradient: rp.Tensor, _: Any, axis: int, begin: int, end: int, step: int
) -> rp.Tensor:
    size = call.shape[axis]
    return _spread(gradient, axis, _bounds(size, begin, end)[0], step, size)


@lowers(aten.select_backward.default)
def _select_backward(call: Call, gradient: rp.Tensor, _: Any, axis: int, index: int) -> rp.Tensor:
    index %= call.shape[axis]
    return _slice_backward(
        call, _with_axis(gradient, call.shape, axis), _, axis, index, index + 1, 1
    )


@lowers(aten.slice_scatter.default)
def _slice_scatter(call: Call, x: rp.Tensor, part: rp.Tensor, axis: int, *span: Any) -> rp.Tensor:
    size = x.shape[axis]
    begin, end = _bounds(size, *span[:2])
    if (step := span[2]) > 1:
        places = rp.reshape(rp.arange(call.device, size), (size, *[1] * len(x.shape[axis:][1:])))
        is_written = (places >= begin) & (places < end) & rp.equal((places - begin) % step, 0)
        return rp.where(is_written, _spread(to(part, call.dtype), axis, begin, step, size), x)
    pieces = [rp.slice(x, axis, 0, begin), to(part, call.dtype), rp.slice(x, axis, end, size)]
    return rp.concat(pieces, axis)


@lowers(aten.select_scatter.default)
def _select_scatter(call: Call, x: rp.Tensor, part: rp.Tensor, axis: int, index: int) -> rp.Tensor:
    index %= x.shape[axis]
    return _slice_scatter(call, x, _with_axis(part, x.shape, axis), axis, index, index + 1, 1)
