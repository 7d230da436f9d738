"""Rules for ops along axes, and for losses."""

import math
from typing import Any

import torch
from torch import Tensor, fx

from reprise.torch import _twins as twins
from reprise.torch._padding.axes import Axis, Fill, Padding, broadcast, need
from reprise.torch._padding.moves import plain_place
from reprise.torch._padding.padder import Padder, rule
from reprise.torch._private import PrivateOps

aten = torch.ops.aten

Axes = list[int] | int | None


def lowest(x: fx.Node) -> float:
    dtype = x.meta["val"].dtype
    if dtype.is_floating_point or dtype == torch.bool:
        return -math.inf if dtype.is_floating_point else 0
    return int(torch.iinfo(dtype).min)


def _highest(x: fx.Node) -> float:
    dtype = x.meta["val"].dtype
    if dtype.is_floating_point or dtype == torch.bool:
        return math.inf if dtype.is_floating_point else 1
    return int(torch.iinfo(dtype).max)


def _places(p: Padder, x: fx.Node, axes: Axes) -> list[int]:
    rank = len(p.axes(x))
    return [axis % rank for axis in ([axes] if isinstance(axes, int) else axes or range(rank))]


def _kept(p: Padder, x: fx.Node, places: list[int], keep: bool) -> tuple[Axis, ...]:
    axes = enumerate(p.axes(x))
    return tuple(() if i in places else axis for i, axis in axes if keep or i not in places)


def _reduce(p: Padder, node: fx.Node, neutral: float, x: fx.Node, axes: Axes, keep: bool) -> Any:
    places = _places(p, x, axes)
    if any(p.axes(x)[place] for place in places):
        x = p.with_fill(x, Fill.ZERO) if neutral == 0 else p.masked(x, neutral, places)
        p.put(node, 0, x)
    padding = Padding(_kept(p, x, places, keep), Fill.ZERO if p.fill(x) == Fill.ZERO else Fill.ANY)
    return padding if isinstance(node.meta["val"], Tensor) else [padding, Padding(padding.axes)]


@rule(aten.sum.dim_IntList, aten.any.dim, aten.any.dims, aten.any.default)
def _sum(
    p: Padder, node: fx.Node, x: fx.Node, axes: Axes = None, keep: bool = False, *_: Any
) -> Any:
    return _reduce(p, node, 0, x, axes, keep)


@rule(aten.sum.default)
def _sum_all(p: Padder, node: fx.Node, x: fx.Node, _: Any) -> Any:
    return _reduce(p, node, 0, x, None, False)


@rule(aten.all.dim, aten.all.dims, aten.all.default)
def _all(p: Padder, node: fx.Node, x: fx.Node, axes: Axes = None, keep: bool = False) -> Any:
    return _reduce(p, node, 1, x, axes, keep)


@rule(aten.amax.default, aten.max.default, aten.amin.default, aten.min.default)
@rule(aten.argmax.default, aten.max.dim, aten.argmin.default, aten.min.dim)
def _extreme(p: Padder, node: fx.Node, x: fx.Node, axes: Axes = None, keep: bool = False) -> Any:
    if node.target in (aten.argmax.default, aten.max.dim, aten.argmin.default, aten.min.dim):
        need(axes is not None or len(p.axes(x)) == 1, "it counts along merged axes")
        plain_place(p, x, _places(p, x, axes)[0])
    is_largest = "max" in str(node.target)
    return _reduce(p, node, lowest(x) if is_largest else _highest(x), x, axes, keep)


def mean_along(p: Padder, x: fx.Node, places: list[int], keep: bool, less: float = 0) -> fx.Node:
    """Returns a sum, in float32 at least, divided by the true count of its terms less `less`."""
    value = x.meta["val"]
    wide = p.to(x, dtype=torch.promote_types(value.dtype, torch.float32))
    count = math.prod(value.shape[place] for place in places)
    divisor = torch.sym_max(count - less, 0) if less else count
    return p.call(aten.div.Tensor, p.call(aten.sum.dim_IntList, wide, places, keep), divisor)


@rule(aten.mean.dim, aten.mean.default)
def _mean(p: Padder, node: fx.Node, x: fx.Node, *options: Any) -> Any:
    axes, keep = options[:2] if node.target is aten.mean.dim else (None, False)
    places, dtype = _places(p, x, axes), node.meta["val"].dtype
    if not any(p.axes(x)[place] for place in places):
        return _reduce(p, node, 0, x, axes, keep)
    return p.to(mean_along(p, p.to(x, dtype=dtype), places, keep), dtype=dtype)


@rule(aten.var.correction, aten.std.correction, aten.var_mean.correction)
def _variance(p: Padder, node: fx.Node, x: fx.Node, axes: Axes, less: Any, keep: bool) -> Any:
    places, result = _places(p, x, axes), node.meta["val"]
    if not any(p.axes(x)[place] for place in places):
        return _reduce(p, node, 0, x, axes, keep)
    need(isinstance(result, Tensor) and not x.meta["val"].is_complex(), "it has two results")
    centered = p.call(aten.sub.Tensor, x, mean_along(p, x, places, True))
    squares = p.call(aten.mul.Tensor, centered, centered)
    variance = mean_along(p, squares, places, keep, 1 if less is None else less)
    if node.target is aten.std.correction:
        variance = p.call(aten.sqrt.default, variance)
    return p.to(variance, dtype=result.dtype)


@rule(aten.cumsum.default)
def _cumsum(p: Padder, _: fx.Node, x: fx.Node, axis: int, dtype: Any) -> Padding:
    plain_place(p, x, axis)
    return Padding(p.axes(x))


@rule(PrivateOps.softmax, PrivateOps.safe_softmax, PrivateOps.log_softmax)
def _softmax(p: Padder, node: fx.Node, x: fx.Node, axis: int, _: Any) -> Padding:
    p.put(node, 0, p.masked(x, -math.inf, _places(p, x, axis)))
    return Padding(p.axes(x))


@rule(PrivateOps.softmax_backward, PrivateOps.log_softmax_backward)
def _softmax_backward(
    p: Padder, node: fx.Node, gradient: fx.Node, result: fx.Node, axis: int, _: Any
) -> Padding:
    axes = broadcast(len(p.axes(result)), [p.axes(gradient), p.axes(result)])
    # The forward op has left the result's padding along this axis without weight.
    p.put(node, 0, p.masked(gradient, 0, _places(p, gradient, axis)))
    if node.target is PrivateOps.softmax_backward:
        p.put(node, 1, p.masked(result, 0, _places(p, result, axis)))
    return Padding(tuple(axes))


@rule(aten.sort.default, aten.sort.stable)
def _sort(p: Padder, _: fx.Node, x: fx.Node, *options: Any) -> list[Padding]:
    need(not p.axes(x)[options[-2]], "it sorts along an axis whose size varies")
    return [Padding(p.axes(x))] * 2


@rule(aten.topk.default)
def _top_k(
    p: Padder, node: fx.Node, x: fx.Node, _: int, axis: int, largest: bool, sort: bool
) -> Any:
    axis = plain_place(p, x, axis)
    need(largest or not p.axes(x)[axis], "it sorts along an axis whose size varies")
    p.put(node, 0, p.masked(x, lowest(x), [axis]))
    return [Padding(_kept(p, x, [axis], True))] * 2


def _ignoring_padding(p: Padder, scores: fx.Node, labels: fx.Node, ignored: int) -> fx.Node:
    axes = p.axes(scores)
    need(len(axes) > 1 and not axes[1], "the number of its classes varies")
    broadcast(len(axes) - 1, [(axes[0], *axes[2:]), p.axes(labels)])
    return p.masked(labels, ignored)


@rule(twins.cross_entropy)
def _cross_entropy(
    p: Padder, node: fx.Node, logits: fx.Node, labels: fx.Node, *options: Any
) -> Any:
    p.put(node, 1, _ignoring_padding(p, logits, labels, options[1]))
    return Padding(p.axes(labels) if node.meta["val"].dim() else (), Fill.ZERO)


@rule(twins.BACKWARD[twins.cross_entropy])
def _cross_entropy_backward(p: Padder, node: fx.Node, gradient: fx.Node, _: Any, *args: Any) -> Any:
    logits, labels, _, ignored, _ = args
    broadcast(len(p.axes(labels)), [p.axes(gradient), p.axes(labels)])
    p.put(node, 3, _ignoring_padding(p, logits, labels, ignored))
    # Reprise's kernels do not read an ignored row, but PyTorch's do.
    is_reprises = logits.meta["val"].dtype != torch.float64
    return [Padding(p.axes(logits), Fill.ZERO if is_reprises else Fill.ANY)]


@rule(aten.nll_loss_forward.default, aten.nll_loss2d_forward.default)
def _nll_loss(p: Padder, node: fx.Node, scores: fx.Node, labels: fx.Node, *options: Any) -> Any:
    p.put(node, 1, _ignoring_padding(p, scores, labels, options[-1]))
    return [Padding(p.axes(labels) if node.meta["val"][0].dim() else (), Fill.ZERO), None]


@rule(aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
def _nll_loss_backward(p: Padder, node: fx.Node, gradient: fx.Node, *args: Any) -> Padding:
    scores, labels, _, _, ignored, _ = args
    broadcast(len(p.axes(labels)), [p.axes(gradient), p.axes(labels)])
    p.put(node, 2, _ignoring_padding(p, scores, labels, ignored))
    return Padding(p.axes(scores), Fill.ZERO)
