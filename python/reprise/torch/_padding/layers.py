"""Rules for matmuls, attention, convolutions and pooling.

A product of zero and a finite number is zero. So where an op adds products over a padded axis, one
operand has zeros there and the other has finite numbers.
"""

import math
from typing import Any

import torch
from torch import Tensor, fx

from reprise.torch import _keyed as keyed
from reprise.torch import _twins as twins
from reprise.torch._nodes import arguments
from reprise.torch._padding.axes import Axis, Fill, Padding, broadcast, need
from reprise.torch._padding.moves import shape_of
from reprise.torch._padding.padder import SOURCES, Padder, rule
from reprise.torch._padding.reductions import lowest
from reprise.torch._private import PrivateOps

aten = torch.ops.aten


def _each(node: fx.Node, *paddings: Padding | None) -> Any:
    """Returns what a rule does. Results that are not named have no padding, or no user."""
    results = node.meta["val"]
    if isinstance(results, Tensor):
        return paddings[0]
    return [*paddings, *[None] * len(results)][: len(results)]


@rule(aten.mm.default, aten.bmm.default, aten.mv.default, aten.dot.default)
@rule(aten.addmm.default, aten.baddbmm.default, aten.addmv.default)
def _matmul(p: Padder, node: fx.Node, *args: Any) -> Padding:
    first = int(len(args) > 2)
    a, b = args[first : first + 2]
    left, right = p.axes(a), p.axes(b)
    inner = max(len(right) - 2, 0)
    need(left[-1] == right[inner], "its operands are padded differently")
    batch = broadcast(inner, [left[:inner], right[:inner]])
    axes = (*batch, *left[inner:-1], *right[inner + 1 :])
    if left[-1]:
        # The gradient comes first in the matmul for a weight's, and it is the likelier to be zero.
        fills = (Fill.FINITE, Fill.ZERO) if p.fill(b) > p.fill(a) else (Fill.ZERO, Fill.FINITE)
        a, b = map(p.with_fill, (a, b), fills)
        p.put(node, first, a)
        p.put(node, first + 1, b)
    is_zero = all(p.fill(x) == Fill.ZERO for x in (a, b) if any(p.axes(x)))
    if not first:
        return Padding(axes, Fill.ZERO if is_zero else Fill.ANY)
    broadcast(len(axes), [axes, p.axes(args[0])])
    return Padding(axes, min(p.fill(args[0]), Fill.FINITE) if is_zero else Fill.ANY)


def _rows_of_left(p: Padder, node: fx.Node) -> int | None:
    return None if any(p.axes(arguments(node)[1])) else 0


SOURCES[aten.mm.default] = _rows_of_left


def _mask_attention(p: Padder, node: fx.Node, first: int, args: Any) -> tuple[Axis, ...]:
    """Returns the axes of the result. The query is the argument `first`."""
    query, key, value, mask, causal, *options = args
    need(not any(map(p.is_open, options)), "it takes a number that varies")
    queries, keys = p.axes(query), p.axes(key)
    need(
        keys[:3] == p.axes(value)[:3] and keys[0] == queries[0],
        "its operands are padded differently",
    )
    need(not any((*queries[1::2], *keys[1::2], p.axes(value)[3])), "its heads vary")
    need(not causal or max(len(queries[2]), len(keys[2])) <= 1, "it counts along merged axes")
    scores = (*queries[:3], keys[2])
    broadcast(4, [scores, p.axes(mask)])
    for place, x in enumerate((query, key, value), first):
        p.put(node, place, p.with_fill(x, Fill.FINITE))
    # A causal query that is valid sees no later key, and so no padding.
    hides_keys = bool(keys[2]) and not (causal and keys[2] == queries[2])
    if mask is not None or hides_keys:
        p.put(node, first + 3, _hiding_padding(p, mask, key, hides_keys))
    return (*queries[:3], ())


def _hiding_padding(p: Padder, mask: fx.Node | None, key: fx.Node, hides_keys: bool) -> fx.Node:
    like = key.meta["val"]
    row = Padding(((), (), (), p.axes(key)[2]), Fill.ZERO)
    if mask is None or (hides_keys and shape_of(mask)[-1:] != shape_of(key)[2:3]):
        options = {"dtype": like.dtype, "device": like.device}
        zeros = p.call_as_is(row, aten.zeros.default, [1, 1, 1, like.shape[2]], **options)
        mask = zeros if mask is None else p.call(aten.add.Tensor, mask, zeros)
    return _hidden(p, mask)


def _hidden(p: Padder, mask: fx.Node) -> fx.Node:
    """Reaches for the mask as it was made, so that it stays small and its pattern can be found."""
    if not any(p.axes(mask)):
        return mask
    if mask.target is aten.slice.Tensor:
        # Some kernels want rows that are aligned, so PyTorch pads a mask and cuts it again.
        whole = arguments(mask)[0]
        if whole.target is aten.constant_pad_nd.default and not any(arguments(whole)[1][::2]):
            given = p.unmasked(arguments(whole)[0])
            if shape_of(given) == shape_of(mask) and arguments(mask)[2] in (0, None):
                return _hidden(p, given)
    if (
        mask.target is aten.expand.default
        and shape_of(arguments(mask)[0])[-1:] == shape_of(mask)[-1:]
    ):
        return p.call(aten.expand.default, _hidden(p, arguments(mask)[0]), mask.meta["val"].shape)
    if mask.target is aten.where.self:
        seen, bias, other = arguments(mask)
        is_plain = not any(p.axes(bias)) and p.axes(seen) == p.axes(mask)
        if is_plain and other.target is aten.scalar_tensor.default and other.args[0] == -math.inf:
            return p.call(aten.where.self, p.masked(seen, 0), bias, other)
    return p.masked(mask, -math.inf)


@rule(twins.attention, keyed.attention, takes=None)
def _attention(p: Padder, node: fx.Node, *args: Any) -> Padding:
    return Padding(_mask_attention(p, node, 0, args), Fill.FINITE)


@rule(twins.BACKWARD[twins.attention], keyed.attention_backward, takes=None)
def _attention_backward(
    p: Padder, node: fx.Node, gradient: fx.Node, wanted: Any, *args: Any
) -> Any:
    need(
        _mask_attention(p, node, 2, args) == p.axes(gradient), "its operands are padded differently"
    )
    p.put(node, 0, p.with_fill(gradient, Fill.ZERO))
    of_mask = None
    if len(wanted) > 3 and wanted[3]:
        need(shape_of(arguments(node)[5]) == shape_of(args[3]), "its mask is the same for all keys")
        of_mask = Padding(p.axes(args[3]), Fill.ZERO)
    return _each(node, *(Padding(p.axes(x), Fill.ZERO) for x in args[:3]), of_mask)


def _image_axes(p: Padder, x: fx.Node, result: Tensor, sides: int) -> tuple[Axis, ...]:
    axes = p.axes(x)
    need(not axes[-sides - 1], "its channels vary")
    need(all(len(axis) <= 1 for axis in axes[-sides:]), "it counts along merged axes")
    return (*axes[:-sides], *map(p.plain_axis, result.shape[-sides:]))


@rule(aten.convolution.default)
def _convolution(p: Padder, node: fx.Node, x: fx.Node, weight: fx.Node, *_: Any) -> Padding:
    need(not any(p.axes(weight)), "its filter varies")
    if any(p.axes(x)[2:]):
        p.put(node, 0, p.with_fill(x, Fill.ZERO))
    return Padding(_image_axes(p, x, node.meta["val"], len(p.axes(x)) - 2))


@rule(aten.convolution_backward.default)
def _convolution_backward(
    p: Padder, node: fx.Node, gradient: fx.Node, x: fx.Node, *rest: Any
) -> Any:
    need(not any(p.axes(rest[0])), "its filter varies")
    axes = _image_axes(p, x, gradient.meta["val"], len(p.axes(x)) - 2)
    need(axes == p.axes(gradient), "its operands are padded differently")
    p.put(node, 0, p.with_fill(gradient, Fill.ZERO))
    p.put(
        node, 1, p.with_fill(x, Fill.ZERO if any(axes[2:]) or any(p.axes(x)[2:]) else Fill.FINITE)
    )
    return _each(node, Padding(p.axes(x)))


@rule(twins.max_pool2d, aten.max_pool2d_with_indices.default)
def _max_pool(p: Padder, node: fx.Node, x: fx.Node, *_: Any) -> Any:
    result = node.meta["val"] if node.target is twins.max_pool2d else node.meta["val"][0]
    gives_indices = any(user.args[1] == 1 for user in node.users if result is not node.meta["val"])
    need(not (gives_indices and any(p.axes(x)[-2:])), "it counts along merged axes")
    p.put(node, 0, p.masked(x, lowest(x), range(len(p.axes(x)))[-2:]))
    padding = Padding(_image_axes(p, x, result, 2))
    return _each(node, padding, padding)


@rule(twins.BACKWARD[twins.max_pool2d])
def _max_pool_backward(
    p: Padder, node: fx.Node, gradient: fx.Node, _: Any, x: fx.Node, *rest: Any
) -> Any:
    need(_image_axes(p, x, gradient.meta["val"], 2) == p.axes(gradient), "it is padded differently")
    if any(p.axes(x)[-2:]):
        p.put(node, 0, p.with_fill(gradient, Fill.ZERO))
        p.put(node, 2, p.masked(x, lowest(x), range(len(p.axes(x)))[-2:]))
    return _each(node, Padding(p.axes(x)))


@rule(aten.avg_pool2d.default, aten.avg_pool2d_backward.default)
def _average_pool(p: Padder, node: fx.Node, *args: Any) -> Padding:
    *operands, _, _, padding, rounds_up, counts_padding, _ = args
    if any(p.axes(operands[-1])[-2:]):
        need(not rounds_up and (counts_padding or not any(padding)), "its windows differ in size")
        p.put(node, 0, p.with_fill(operands[0], Fill.ZERO))
    return Padding(_image_axes(p, operands[0], node.meta["val"], 2))


@rule(PrivateOps.adaptive_avg_pool2d, PrivateOps.adaptive_avg_pool2d_backward)
@rule(aten.upsample_nearest2d.default, aten.upsample_nearest2d_backward.default, takes="input_size")
@rule(
    aten.upsample_bilinear2d.default, aten.upsample_bilinear2d_backward.default, takes="input_size"
)
def _each_image(p: Padder, node: fx.Node, x: fx.Node, *_: Any) -> Padding:
    axes = _image_axes(p, x, node.meta["val"], 2)
    need(not any((*axes[-2:], *p.axes(x)[-2:])), "the size of its images varies")
    return Padding(axes)
