"""Copies whose pattern follows from sizes alone: flips, padding from the edge, and windows."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

import reprise as rp
from reprise.torch._forms import inverse
from reprise.torch._lowerings.pooling import pair
from reprise.torch._lowerings.registry import Call, gradients_of, is_floating, lowers, require
from reprise.torch._lowerings.selection import Selection

aten = torch.ops.aten


def _at(x: rp.Tensor, indices: dict[int, rp.Tensor]) -> Selection:
    """Selects each combination of the indices, which are lists, for neighbouring axes."""
    last = max(indices)
    spread = {
        axis: rp.reshape(index, (*index.shape, *[1] * (last - axis)))
        for axis, index in indices.items()
    }
    return Selection(x, [spread.get(axis) for axis in range(last + 1)])


def _gradient(call: Call, forward: Callable[[rp.Tensor], rp.Tensor], gradient: rp.Tensor) -> Any:
    """For an op that is linear, and whose operand has the form of this call's result."""
    require(is_floating(call.dtype), "it adds integers")
    operand = call.device.empty(call.shape, dtype=call.dtype)
    return gradients_of(forward, [operand], [True], gradient)[0]


@lowers(aten.flip.default)
def _flip(call: Call, x: rp.Tensor, axes: list[int]) -> rp.Tensor:
    flipped = sorted(axis % len(x.shape) for axis in axes) if x.shape else []
    while flipped:
        # Neighbouring axes are flipped at once.
        run = [flipped.pop()]
        while flipped and flipped[-1] == run[-1] - 1:
            run.append(flipped.pop())
        sizes = {axis: x.shape[axis] for axis in run}
        x = _at(x, {a: size - 1 - rp.arange(call.device, size) for a, size in sizes.items()}).read()
    return x


def _reflected(position: rp.Tensor, size: int) -> rp.Tensor:
    return size - 1 - abs(size - 1 - abs(position))


def _replicated(position: rp.Tensor, size: int) -> rp.Tensor:
    return rp.clamp(position, 0, size - 1)


def _lower_padding(name: str, source: Callable[[rp.Tensor, int], rp.Tensor]) -> None:
    def padded(x: rp.Tensor, widths: Sequence[int]) -> rp.Tensor:
        indices = {}
        for count, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True), 1):
            size = x.shape[-count]
            fits = source is _replicated or max(before, after) < size
            require(fits and size > 0 and min(before, after) >= 0, "PyTorch judges such widths")
            positions = rp.arange(x.device, size + after, start=-before)
            indices[len(x.shape) - count] = source(positions, size)
        return _at(x, indices).read()

    for rank in (1, 2, 3):
        lowers(getattr(aten, f"{name}_pad{rank}d").default)(lambda _, x, widths: padded(x, widths))
        lowers(getattr(aten, f"{name}_pad{rank}d_backward").default)(
            lambda call, gradient, _, widths: _gradient(call, lambda x: padded(x, widths), gradient)
        )


_lower_padding("reflection", _reflected)
_lower_padding("replication", _replicated)


def _windows(device: rp.Device, count: int, size: int, step: int, dilation: int = 1) -> rp.Tensor:
    """Returns the positions [count, size] of the elements of each window."""
    starts = rp.reshape(rp.arange(device, count) * step, (count, 1))
    return starts + rp.arange(device, size) * dilation


@lowers(aten.unfold.default)
def _unfold(call: Call, x: rp.Tensor, axis: int, size: int, step: int) -> rp.Tensor:
    require(x.shape and 0 not in call.shape, "it has no windows")
    strides = [*x.layout.strides, x.layout.strides[axis]]
    strides[axis % len(x.shape)] *= step
    return x.view(rp.Layout(x.dtype, call.shape, strides))


@lowers(aten.unfold_backward.default)
def _unfold_backward(
    call: Call, gradient: rp.Tensor, _: Any, axis: int, size: int, step: int
) -> rp.Tensor:
    require(call.shape, "it has no windows")
    axis %= len(call.shape)
    positions = _windows(call.device, gradient.shape[axis], size, step)
    last = len(call.shape)
    beside = rp.permute(gradient, [*range(axis + 1), last, *range(axis + 1, last)])
    result: rp.Tensor = _gradient(
        call, lambda x: Selection(x, [*[None] * axis, positions], wraps=False).read(), beside
    )
    return result


def _columns(x: rp.Tensor, *options: list[int]) -> rp.Tensor:
    """Returns [..., channels, kernel height, kernel width, rows, columns] of an image."""
    kernel, dilation, padding, stride = map(pair, options)
    if any(padding):
        x = rp.pad(x, [padding[1], padding[1], padding[0], padding[0]])
    indices = []
    for axis in (0, 1):
        reach = dilation[axis] * (kernel[axis] - 1) + 1
        count = (x.shape[axis - 2] - reach) // stride[axis] + 1
        # The elements of the kernel come first, and the windows second.
        positions = _windows(x.device, kernel[axis], count, dilation[axis], stride[axis])
        shape = (kernel[0], 1, count, 1) if axis == 0 else (kernel[1], 1, count)
        indices.append(rp.reshape(positions, shape))
    return Selection(x, [*[None] * (len(x.shape) - 2), *indices]).read()


@lowers(aten.im2col.default)
def _im2col(call: Call, x: rp.Tensor, *options: list[int]) -> rp.Tensor:
    return rp.reshape(_columns(x, *options), call.shape)


@lowers(aten.col2im.default)
def _col2im(call: Call, columns: rp.Tensor, _: Any, *options: list[int]) -> Any:
    return _gradient(call, lambda x: rp.reshape(_columns(x, *options), columns.shape), columns)


@lowers(aten.diagonal.default)
def _diagonal(call: Call, x: rp.Tensor, offset: int, rows: int, columns: int) -> rp.Tensor:
    require(math.prod(call.shape) > 0, "it is empty")
    strides = x.layout.strides
    axes = (rows % len(strides), columns % len(strides))
    others = [stride for axis, stride in enumerate(strides) if axis not in axes]
    start = offset * strides[columns] if offset >= 0 else -offset * strides[rows]
    layout = rp.Layout(x.dtype, call.shape, [*others, strides[rows] + strides[columns]])
    return x.view(layout, start * call.form.dtype.itemsize)


@lowers(aten.diagonal_scatter.default)
def _diagonal_scatter(
    call: Call, x: rp.Tensor, values: rp.Tensor, offset: int, rows: int, columns: int
) -> rp.Tensor:
    require(values.dtype == x.dtype, "its operands differ in dtype")
    axes = [rows % len(x.shape), columns % len(x.shape)]
    order = [axis for axis in range(len(x.shape)) if axis not in axes] + axes
    steps = rp.arange(call.device, values.shape[-1])
    indices = [*[None] * (len(x.shape) - 2), steps + max(-offset, 0), steps + max(offset, 0)]
    written = Selection(rp.permute(x, order), indices).write(rp.scatter, values)
    return rp.permute(written, inverse(order))


@lowers(aten.diagonal_backward.default)
def _diagonal_backward(call: Call, gradient: rp.Tensor, _: Any, *place: int) -> rp.Tensor:
    zeros = rp.broadcast_to(rp.full(call.device, [], 0, call.dtype), call.shape)
    return _diagonal_scatter(call, zeros, gradient, *place)
