"""Rules for ops that keep the places of their elements apart, and for factories."""

import math
from typing import Any

import torch
from torch import Tensor, fx

from reprise.torch import _keyed as keyed
from reprise.torch import _twins as twins
from reprise.torch._expressions import SYMBOLIC, expression_of
from reprise.torch._nodes import is_draw, named_arguments
from reprise.torch._padding.axes import Axis, Fill, Padding, broadcast, need
from reprise.torch._padding.padder import SOURCES, Padder, rule
from reprise.torch._private import PrivateOps

aten = torch.ops.aten

_COPIES = (aten.alias.default, aten.detach.default, aten.clone.default, PrivateOps.to_copy)
_KEEP_ZEROS = (
    *(aten.neg.default, aten.relu.default, aten.silu.default, aten.gelu.default),
    *(aten.tanh.default, keyed.dropout),
)
_PRODUCTS = (aten.mul.Tensor, aten.mul.Scalar)
_SUMS = (aten.add.Tensor, aten.sub.Tensor)
_DIVISIONS = (
    *(aten.div.Tensor_mode, aten.floor_divide.default, aten.remainder.Tensor),
    *(aten.remainder.Scalar_Tensor, aten.fmod.Tensor),
)

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")

# These convert their numbers to the dtype of their result, and refuse one that it cannot hold.
_NARROWING = (aten.masked_fill, aten.clamp, aten.clamp_min, aten.clamp_max)
_WIDE = (torch.float32, torch.int64, torch.bool)

# For an op that takes a number, the one that takes a scalar tensor in its place.
_WITH_TENSOR = {
    **{
        overload: getattr(aten, name).Tensor
        for name in (
            *("add", "sub", "rsub", "mul", "div", "remainder", "masked_fill"),
            *_COMPARISONS,
        )
        for overload in (getattr(aten, name).Scalar, getattr(aten, name).Tensor)
    },
    **{op.default: op.Tensor for op in (aten.clamp, aten.clamp_min, aten.clamp_max)},
    **dict.fromkeys((aten.pow.Tensor_Scalar, aten.pow.Scalar), aten.pow.Tensor_Tensor),
    **dict.fromkeys((aten.div.Scalar_mode, aten.div.Tensor_mode), aten.div.Tensor_mode),
    aten.floor_divide.default: aten.floor_divide.default,
}


def _tensors(node: fx.Node) -> list[fx.Node]:
    return [x for x in node.all_input_nodes if isinstance(x.meta.get("val"), Tensor)]


def _axes_of_result(p: Padder, node: fx.Node, operands: list[fx.Node]) -> tuple[Axis, ...]:
    shape = node.meta["val"].shape
    common = broadcast(len(shape), map(p.axes, operands))
    return tuple(axis or p.new_axis(size) for axis, size in zip(common, shape, strict=True))


def _scalar(p: Padder, number: Any, like: Tensor) -> fx.Node:
    if not p.is_open(number):
        return p.call(aten.scalar_tensor.default, number, dtype=like.dtype, device=like.device)
    need(like.dtype != torch.float64 and not like.is_complex(), f"Reprise has no {like.dtype}")
    return p.number(number, like.device)


def _check_fit(p: Padder, number: Any, dtype: torch.dtype) -> None:
    if p.is_open(number) and dtype not in _WIDE:
        p.context.scalars.narrowed.add((expression_of(number), dtype))


@rule(torch.Tag.pointwise, aten.masked_fill.Scalar, aten.masked_fill.Tensor, takes=None)
@rule(*_COPIES, *_KEEP_ZEROS, twins.dropout, aten.native_dropout_backward.default, takes=None)
@rule(aten.copy.default, aten.fill.Tensor, aten.where.self, aten.rsub.Tensor, takes=None)
@rule(aten.floor_divide.default, aten.silu_backward.default, aten.gelu_backward.default, takes=None)
@rule(aten.threshold_backward.default, aten.hardtanh_backward.default, takes=None)
@rule(aten.leaky_relu.default, aten.rsub.Scalar, takes=None)
def _pointwise(p: Padder, node: fx.Node, *args: Any) -> Any:
    result = node.meta["val"]
    need(isinstance(result, Tensor) and not is_draw(node), "its results depend on its sizes")
    if any(p.is_open(x.meta.get("val")) for x in node.all_input_nodes):
        return _with_scalar_tensors(p, node)
    if (
        node.target in _DIVISIONS
        and isinstance(args[1], fx.Node)
        and not result.is_floating_point()
    ):
        p.put(node, 1, p.masked(args[1], 1))
    operands = [x for x in _tensors(node) if node.target is not keyed.dropout or x is args[0]]
    axes = _axes_of_result(p, node, operands)
    return Padding(axes, _fill(p, node, axes, args))


def _fill(p: Padder, node: fx.Node, axes: tuple[Axis, ...], args: Any) -> Fill:
    def is_zero(x: Any) -> bool:
        return p.padding(x) == (axes, Fill.ZERO)

    def is_finite(x: Any) -> bool:
        return p.fill(x) >= Fill.FINITE if isinstance(x, fx.Node) else math.isfinite(abs(x))

    if node.target in _COPIES:
        is_narrowed = node.meta["val"].dtype == torch.float16 != args[0].meta["val"].dtype
        return Fill.ANY if is_narrowed and not is_zero(args[0]) else p.fill(args[0])
    if node.target in _KEEP_ZEROS and is_zero(args[0]):
        return Fill.ZERO
    if node.target in _SUMS and is_zero(args[0]) and is_zero(args[1]):
        return Fill.ZERO
    if node.target in _PRODUCTS and any(map(is_zero, args)):
        is_plain = not any(isinstance(x, SYMBOLIC) for x in args)
        return Fill.ZERO if is_plain and all(map(is_finite, args)) else Fill.ANY
    return Fill.ANY


def _with_scalar_tensors(p: Padder, node: fx.Node) -> fx.Node:
    need(node.target in _WITH_TENSOR, "it takes a number that varies")
    result, given = node.meta["val"], named_arguments(node)
    need(result.dtype != torch.float64, "Reprise has no torch.float64")
    like = _tensors(node)[0].meta["val"]
    options = {name: given.pop(name) for name in ("alpha", "rounding_mode") if name in given}
    need(not any(isinstance(x, fx.Node) for x in options.values()), "it takes a number that varies")

    def as_tensor(x: Any) -> Any:
        value = x.meta["val"] if isinstance(x, fx.Node) else x
        if value is None or isinstance(value, Tensor):
            return x
        if node.target.overloadpacket in _NARROWING:
            _check_fit(p, value, result.dtype)
        is_filler = node.target is aten.masked_fill.Scalar
        scalar = _scalar(p, value, result if result.dtype != torch.bool else like)
        return p.to(scalar, dtype=like.dtype) if is_filler else scalar

    computed = p.call(_WITH_TENSOR[node.target], *map(as_tensor, given.values()), **options)
    return p.to(computed, dtype=result.dtype)


SOURCES.update(dict.fromkeys(_COPIES, lambda p, node: 0))


@rule(aten.copy_.default)
def _copy_into(p: Padder, node: fx.Node, target: fx.Node, source: fx.Node, _: bool) -> Padding:
    return Padding(_axes_of_result(p, node, [target, source]))


@rule(aten.tril.default, aten.triu.default)
def _triangle(p: Padder, _: fx.Node, x: fx.Node, diagonal: int) -> Padding:
    need(all(len(axis) <= 1 for axis in p.axes(x)[-2:]), "its rows or columns are merged axes")
    return p.padding(x)


def _made(p: Padder, node: fx.Node, fill: Fill) -> Padding:
    like = _tensors(node)[:1] if "size" not in named_arguments(node) else []
    return Padding(_axes_of_result(p, node, like), fill)


@rule(aten.zeros.default, aten.zeros_like.default, aten.new_zeros.default, takes="size")
@rule(aten.zero.default)
def _zeros(p: Padder, node: fx.Node, *_: Any) -> Padding:
    return _made(p, node, Fill.ZERO)


@rule(aten.ones.default, aten.ones_like.default, aten.new_ones.default, takes="size")
@rule(aten.empty.memory_format, aten.empty_like.default, aten.new_empty.default, takes="size")
@rule(aten.empty_strided.default, aten.new_empty_strided.default, takes="size stride")
def _unfilled(p: Padder, node: fx.Node, *_: Any) -> Padding:
    return _made(p, node, Fill.ANY)


@rule(aten.full.default, aten.full_like.default, aten.new_full.default, takes="size fill_value")
@rule(aten.scalar_tensor.default, aten.fill.Scalar, takes="s value")
def _full(p: Padder, node: fx.Node, *_: Any) -> Any:
    given, result = named_arguments(node), node.meta["val"]
    value = next(given[name] for name in ("fill_value", "value", "s") if name in given)
    if not isinstance(value, fx.Node) or not p.is_open(value.meta["val"]):
        return _made(p, node, Fill.ZERO if value == 0 else Fill.ANY)
    if node.target is not aten.scalar_tensor.default or not result.is_cpu:
        _check_fit(p, value.meta["val"], result.dtype)
    scalar = p.to(_scalar(p, value.meta["val"], result), dtype=result.dtype)
    if result.dim() == 0:
        return scalar
    padding = _made(p, node, Fill.ANY)
    options = {"dtype": result.dtype, "device": result.device}
    room = p.call_as_is(
        padding, aten.empty_strided.default, result.shape, result.stride(), **options
    )
    return p.call(aten.copy.default, room, scalar)


@rule(aten.eye.default, aten.eye.m, takes="n m")
def _eye(p: Padder, node: fx.Node, *_: Any) -> Padding:
    return Padding(tuple(map(p.plain_axis, node.meta["val"].shape)), Fill.FINITE)


@rule(aten.arange.default, aten.arange.start, aten.arange.start_step, takes="start end step")
def _arange(p: Padder, node: fx.Node, *_: Any) -> Any:
    given, result = named_arguments(node), node.meta["val"]
    start, step = fx.map_arg((given.get("start", 0), given.get("step", 1)), lambda x: x.meta["val"])
    if not p.is_open(start) and not p.is_open(step):
        return Padding((p.plain_axis(result.shape[0]),), Fill.FINITE)
    need(not any(isinstance(x, float | torch.SymFloat) for x in (start, step)), "its start varies")
    return p.to(positions(p, result.shape[0], start, step, result.device), dtype=result.dtype)


def positions(p: Padder, count: Any, start: Any, step: Any, device: torch.device) -> fx.Node:
    """Returns `start`, `start + step` and so on. Each number may vary."""
    padding = Padding((p.plain_axis(count),), Fill.FINITE)
    steps = p.call_as_is(padding, aten.arange.default, count, device=device)
    return p.call(aten.add.Tensor, p.call(aten.mul.Tensor, steps, step), start)


@rule(keyed.dropout_mask, *keyed.OF_OP.values(), takes=None)
def _draw(p: Padder, node: fx.Node, *args: Any) -> Padding:
    need(not any(map(p.is_open, args)), "it takes a number that varies")
    key = node.args[-2]
    like = [x for x in _tensors(node) if x is not key]
    padding = Padding(_axes_of_result(p, node, like))
    # Probabilities and deviations are checked.
    for x in like:
        node.replace_input_with(x, p.with_fill(x, Fill.ZERO))
    return padding
