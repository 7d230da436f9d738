"""Rules for views, and for copies whose pattern follows from the sizes."""

from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from reprise.torch._expressions import expression_of
from reprise.torch._nodes import first_operand
from reprise.torch._padding.axes import Axis, Fill, Padding, broadcast, merged, need, reshaped
from reprise.torch._padding.padder import SOURCES, Padder, rule
from reprise.torch._padding.pointwise import positions

aten = torch.ops.aten

_RESHAPES = (
    *(aten.view.default, aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims),
    aten.unsqueeze.default,
)


def shape_of(x: fx.Node) -> tuple[Any, ...]:
    return tuple(map(expression_of, x.meta["val"].shape))


def _replaced(axes: tuple[Axis, ...], place: int, *new: Axis) -> tuple[Axis, ...]:
    return (*axes[:place], *new, *axes[place + 1 :])


def plain_place(p: Padder, x: fx.Node, axis: int) -> int:
    """Returns the number of an axis along which an op counts places."""
    need(p.axes(x), "it indexes a single number")
    need(len(p.axes(x)[axis]) <= 1, "it counts along merged axes")
    return axis % len(p.axes(x))


@rule(*_RESHAPES, takes="size")
def _reshape(p: Padder, node: fx.Node, x: fx.Node, *_: Any) -> Padding:
    if not any(p.axes(x)):
        need(
            not any(map(p.plain_axis, node.meta["val"].shape)),
            "it cuts an axis at a size that varies",
        )
        return p.padding(node)
    return Padding(reshaped(p.axes(x), shape_of(x), shape_of(node), p.context.padded), p.fill(x))


@rule(aten.expand.default, takes="size")
def _expand(p: Padder, node: fx.Node, x: fx.Node, *_: Any) -> Padding:
    shape = node.meta["val"].shape
    old = broadcast(len(shape), [p.axes(x)])
    axes = tuple(axis or p.new_axis(size) for axis, size in zip(old, shape, strict=True))
    return Padding(axes, p.fill(x) if list(axes) == old else min(p.fill(x), Fill.FINITE))


@rule(aten.permute.default)
def _permute(p: Padder, _: fx.Node, x: fx.Node, order: list[int]) -> Padding:
    return Padding(tuple(p.axes(x)[axis] for axis in order), p.fill(x))


@rule(aten.t.default)
def _transpose(p: Padder, _: fx.Node, x: fx.Node) -> Padding:
    return Padding(p.axes(x)[::-1], p.fill(x))


def _has_all_padding(p: Padder, node: fx.Node) -> int | None:
    counts = [sum(map(bool, p.axes(x))) for x in (node, first_operand(node))]
    return 0 if counts[0] == counts[1] else None


SOURCES.update(dict.fromkeys((*_RESHAPES, aten.permute.default, aten.t.default), lambda *_: 0))
SOURCES[aten.expand.default] = _has_all_padding


@rule(aten.as_strided.default, takes=None)
def _as_strided(p: Padder, node: fx.Node, x: fx.Node, *_: Any) -> Padding:
    """Only as PyTorch's way to change the strides of axes of size 1."""

    def places(y: fx.Node) -> list[Any]:
        value = y.meta["val"]
        strides = zip(shape_of(y), map(expression_of, value.stride()), strict=True)
        return [expression_of(value.storage_offset()), *((n, n != 1 and s) for n, s in strides)]

    need(places(node) == places(x), "it sees the memory")
    return p.padding(x)


def _first_place(index: Any, size: Any) -> Any:
    """Returns where a slice starts, without a guard on the sign."""
    if index is None or statically_known_true(index >= 0):
        return index or 0
    if statically_known_true(index < 0):
        return torch.sym_max(index + size, 0)
    return torch.sym_max(index + size * torch.sym_min(torch.sym_max(-index, 0), 1), 0)


def _taken(p: Padder, x: fx.Node, axis: int, count: Any, start: Any, step: Any) -> fx.Node:
    places = positions(p, count, start, step, x.meta["val"].device)
    return p.call(aten.index_select.default, x, axis, places)


def _placed(p: Padder, x: fx.Node, part: fx.Node, axis: int, start: Any, step: int = 1) -> fx.Node:
    """Returns `x` with `part` at every `step`th place from `start` on."""
    whole, count = x.meta["val"], part.meta["val"].shape[axis]
    if statically_known_true(count == 0):
        return x
    offsets = positions(p, whole.shape[axis], -start, 1, whole.device)
    is_in = p.call(
        aten.logical_and.default,
        p.call(aten.ge.Scalar, offsets, 0),
        p.call(aten.lt.Scalar, offsets, count * step),
    )
    if step != 1:
        is_hit = p.call(aten.eq.Scalar, p.call(aten.remainder.Scalar, offsets, step), 0)
        is_in = p.call(aten.logical_and.default, is_in, is_hit)
        offsets = p.call(aten.div.Scalar_mode, offsets, step, rounding_mode="floor")
    spread = p.call(aten.index_select.default, part, axis, p.call(aten.mul.Tensor, offsets, is_in))
    is_in = p.call(aten.view.default, is_in, [-1, *[1] * (whole.dim() - 1 - axis)])
    return p.call(aten.where.self, is_in, p.to(spread, dtype=whole.dtype), x)


def _zeros_like(p: Padder, node: fx.Node, axes: tuple[Axis, ...]) -> fx.Node:
    like = node.meta["val"]
    options = {"dtype": like.dtype, "device": like.device}
    return p.call_as_is(Padding(axes, Fill.ZERO), aten.zeros.default, like.shape, **options)


@rule(aten.slice.Tensor, takes="start end")
def _slice(p: Padder, node: fx.Node, x: fx.Node, axis: int, begin: Any, _: Any, step: int) -> Any:
    if shape_of(node) == shape_of(x):
        return p.padding(x)
    axis = plain_place(p, x, axis)
    count, start = node.meta["val"].shape[axis], _first_place(begin, x.meta["val"].shape[axis])
    if p.is_open(start):
        return p.like_traced(_taken(p, x, axis, count, start, step), node)
    axes = _replaced(p.axes(x), axis, p.plain_axis(count))
    # Valid elements may have become padding.
    return Padding(axes, min(p.fill(x), Fill.FINITE) if axes[axis] else p.fill(x))


@rule(aten.select.int, takes="index")
def _select(p: Padder, node: fx.Node, x: fx.Node, axis: int, index: Any) -> Any:
    axis = plain_place(p, x, axis)
    start = _first_place(index, x.meta["val"].shape[axis])
    if p.is_open(start):
        return p.like_traced(p.call(aten.squeeze.dim, _taken(p, x, axis, 1, start, 1), axis), node)
    return Padding(_replaced(p.axes(x), axis), p.fill(x))


@rule(aten.slice_backward.default, takes="input_sizes start end")
def _slice_backward(
    p: Padder, node: fx.Node, part: fx.Node, shape: Any, axis: int, begin: Any, _: Any, step: int
) -> Any:
    if shape_of(node) == shape_of(part):
        return p.padding(part)
    axis = plain_place(p, part, axis)
    axes = _replaced(p.axes(part), axis, p.plain_axis(shape[axis]))
    if p.is_open(start := _first_place(begin, shape[axis])):
        return p.like_traced(_placed(p, _zeros_like(p, node, axes), part, axis, start, step), node)
    if p.axes(part)[axis]:
        p.put(node, 0, part := p.with_fill(part, Fill.ZERO))
    return Padding(axes, p.fill(part) if any(p.axes(part)) else Fill.ZERO)


@rule(aten.select_backward.default, takes="input_sizes index")
def _select_backward(
    p: Padder, node: fx.Node, part: fx.Node, shape: Any, axis: int, at: Any
) -> Any:
    axis %= len(shape)
    axes = (*p.axes(part)[:axis], p.plain_axis(shape[axis]), *p.axes(part)[axis:])
    if p.is_open(start := _first_place(at, shape[axis])):
        row = p.call(aten.unsqueeze.default, part, axis)
        return p.like_traced(_placed(p, _zeros_like(p, node, axes), row, axis, start), node)
    return Padding(axes, p.fill(part) if any(p.axes(part)) else Fill.ZERO)


@rule(aten.slice_scatter.default, takes="start end")
def _slice_scatter(
    p: Padder, node: fx.Node, x: fx.Node, part: fx.Node, axis: int, begin: Any, _: Any, step: int
) -> Any:
    axis = plain_place(p, x, axis)
    start = _first_place(begin, x.meta["val"].shape[axis])
    if p.is_open(start) or p.axes(part)[axis]:
        return p.like_traced(_placed(p, x, part, axis, start, step), node)
    return Padding(tuple(broadcast(len(p.axes(x)), [p.axes(x), p.axes(part)])))


@rule(aten.select_scatter.default, takes="index")
def _select_scatter(p: Padder, node: fx.Node, x: fx.Node, part: fx.Node, axis: int, at: Any) -> Any:
    axis = plain_place(p, x, axis)
    if p.is_open(start := _first_place(at, x.meta["val"].shape[axis])):
        row = p.call(aten.unsqueeze.default, part, axis)
        return p.like_traced(_placed(p, x, row, axis, start), node)
    broadcast(len(p.axes(part)), [_replaced(p.axes(x), axis), p.axes(part)])
    return Padding(p.axes(x))


@rule(aten.cat.default)
def _concat(p: Padder, node: fx.Node, parts: list[fx.Node], axis: int) -> Any:
    # PyTorch lets an empty vector stand beside tensors of any rank.
    parts = [part for part in parts if shape_of(part) != (0,)]
    if len(parts) == 1:
        return p.padding(parts[0])
    axis, *_ = (plain_place(p, part, axis) for part in parts)
    others = broadcast(len(p.axes(parts[0])), (_replaced(p.axes(x), axis, ()) for x in parts))
    axes = _replaced(tuple(others), axis, p.plain_axis(node.meta["val"].shape[axis]))
    if not any(p.axes(part)[axis] for part in parts[:-1]):
        is_widened = any(part.meta["val"].dtype != node.meta["val"].dtype for part in parts)
        fills = [p.fill(part) for part in parts if any(p.axes(part))]
        return Padding(axes, Fill.ANY if is_widened else min(fills))
    result, start = _zeros_like(p, node, axes), 0
    for part in parts:
        result = _placed(p, result, part, axis, start)
        start += part.meta["val"].shape[axis]
    return p.like_traced(result, node)


@rule(aten.stack.default)
def _stack(p: Padder, node: fx.Node, parts: list[fx.Node], axis: int) -> Padding:
    axes = broadcast(len(p.axes(parts[0])), map(p.axes, parts))
    axes.insert(axis % (len(axes) + 1), ())
    return Padding(tuple(axes), min(map(p.fill, parts)))


@rule(aten.constant_pad_nd.default, takes="pad")
def _pad(p: Padder, node: fx.Node, x: fx.Node, widths: list[Any], value: float) -> Padding:
    axes, longer = list(p.axes(x)), []
    for count, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True), 1):
        if expression_of(before) == 0 == expression_of(after):
            continue
        need(not p.is_open(before), "it pads by a size that varies")
        axis = plain_place(p, x, -count)
        axes[axis] = p.plain_axis(node.meta["val"].shape[axis])
        longer += [] if statically_known_true(after <= 0) else [axis]
    p.put(node, 0, p.masked(x, value, longer))
    return Padding(tuple(axes))


@rule(aten.flip.default)
def _flip(p: Padder, node: fx.Node, x: fx.Node, flipped: list[int]) -> Any:
    if not any(p.axes(x)[axis] for axis in flipped):
        return p.padding(x)
    for axis in flipped:
        size = x.meta["val"].shape[axis]
        x = _taken(p, x, plain_place(p, x, axis), size, size - 1, -1)
    return p.like_traced(x, node)


@rule(aten.roll.default, takes="shifts")
def _roll(p: Padder, node: fx.Node, x: fx.Node, shifts: list[Any], rolled: list[int]) -> Any:
    need(rolled, "it rolls no axis")
    if not any(p.axes(x)[axis] for axis in rolled) and not any(map(p.is_open, shifts)):
        return p.padding(x)
    for shift, axis in zip(shifts, rolled, strict=True):
        value = x.meta["val"]
        places = positions(p, value.shape[axis], -shift, 1, value.device)
        places = p.call(aten.remainder.Scalar, places, value.shape[axis])
        x = p.call(aten.index_select.default, x, plain_place(p, x, axis), places)
    return p.like_traced(x, node)


@rule(aten.repeat.default, takes="repeats")
def _repeat(p: Padder, node: fx.Node, x: fx.Node, counts: list[Any]) -> Padding:
    sizes = (1,) * (len(counts) - len(p.axes(x))) + shape_of(x)
    old = broadcast(len(counts), [p.axes(x)])
    axes = tuple(
        merged([expression_of(count), *(axis or [size])], p.context.padded)
        for count, axis, size in zip(counts, old, sizes, strict=True)
    )
    return Padding(axes, min(p.fill(x), Fill.FINITE))
