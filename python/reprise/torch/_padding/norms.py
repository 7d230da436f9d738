"""Rules for norms. One whose statistics span a padded axis is written out in sums."""

from typing import Any, TypeAlias

import torch
from torch import fx

from reprise.torch import _twins as twins
from reprise.torch._padding.axes import Fill, Padding, need
from reprise.torch._padding.padder import Padder, Results, rule
from reprise.torch._padding.reductions import mean_along
from reprise.torch._private import PrivateOps

aten = torch.ops.aten

Maybe: TypeAlias = fx.Node | None


def _check_unpadded(p: Padder, x: fx.Node, axes: slice) -> None:
    need(not any(p.axes(x)[axes]), "it has a weight for each place of an axis whose size varies")


@rule(aten.native_layer_norm.default, PrivateOps.rms_norm)
def _row_norm(p: Padder, node: fx.Node, x: fx.Node, shape: list[int], *_: Any) -> Any:
    _check_unpadded(p, x, slice(-len(shape), None))
    return [Padding(p.axes(x))] * len(node.meta["val"])


@rule(PrivateOps.batch_norm_no_training)
def _batch_norm_with_statistics(p: Padder, _: fx.Node, x: fx.Node, *options: Any) -> Any:
    _check_unpadded(p, x, slice(1, 2))
    return [Padding(p.axes(x)), None, None]


def _whole_backward(p: Padder, node: fx.Node, gradient: fx.Node, wanted: Any, *args: Any) -> Any:
    """For a norm whose statistics see no padding."""
    x = args[0]
    need(p.axes(gradient) == p.axes(x), "its operands are padded differently")
    if any(wanted[1:]):
        need(args[-1] != 0, "without an epsilon, its padding would not be finite")
        p.put(node, 0, p.with_fill(gradient, Fill.ZERO))
        p.put(node, 2, p.with_fill(x, Fill.FINITE))
    return [Padding(p.axes(x)), *[None] * (len(wanted) - 1)]


@rule(twins.BACKWARD[twins.layer_norm], twins.BACKWARD[twins.rms_norm])
def _row_norm_backward(p: Padder, node: fx.Node, gradient: fx.Node, wanted: Any, *args: Any) -> Any:
    _check_unpadded(p, args[0], slice(-args[-2], None))
    return _whole_backward(p, node, gradient, wanted, *args)


class _Channels:
    """A batch norm, or with `groups` a group norm, in float32 at least."""

    def __init__(self, p: Padder, x: fx.Node, groups: int | None, epsilon: float) -> None:
        _check_unpadded(p, x, slice(1, 2))
        p.context.is_slower = True
        self._p, self._like = p, x.meta["val"]
        batch, channels, *rest = self._like.shape
        self._shape = [batch, groups, channels // groups, *rest] if groups else self._like.shape
        self._others = [0, *range(2, self._like.dim())]
        self._pooled = list(range(2, len(self._shape))) if groups else self._others
        self.mean = self._mean(self._wide(x))
        centered = p.call(aten.sub.Tensor, self._grouped(self._wide(x)), self.mean)
        self.squares = p.call(aten.mul.Tensor, centered, centered)
        variance = mean_along(p, self.squares, self._pooled, True)
        self._scale = p.call(aten.rsqrt.default, p.call(aten.add.Tensor, variance, epsilon))
        self._normal = p.call(aten.mul.Tensor, centered, self._scale)

    def result(self, weight: Maybe, bias: Maybe) -> fx.Node:
        result = self._ungrouped(self._normal)
        for op, term in ((aten.mul.Tensor, weight), (aten.add.Tensor, bias)):
            result = self._p.call(op, result, self._spread(term)) if term else result
        return result

    def gradients(self, gradient: fx.Node, weight: Maybe) -> Results:
        call, gradient = self._p.call, self._wide(gradient)
        products = call(aten.mul.Tensor, gradient, self._ungrouped(self._normal))
        sums = [call(aten.sum.dim_IntList, x, self._others) for x in (products, gradient)]
        if weight is not None:
            weighted = (
                call(aten.mul.Tensor, x, self._spread(weight)) for x in (gradient, products)
            )
            gradient, products = weighted
        result = call(aten.sub.Tensor, self._grouped(gradient), self._mean(gradient))
        along = call(aten.mul.Tensor, self._normal, self._mean(products))
        result = call(aten.mul.Tensor, call(aten.sub.Tensor, result, along), self._scale)
        return Results([self._ungrouped(result), *sums])

    def moved(self, old_mean: fx.Node, old_variance: fx.Node, momentum: float) -> list[fx.Node]:
        call = self._p.call
        unbiased = mean_along(self._p, self.squares, self._pooled, False, less=1)
        pairs = (old_mean, call(aten.view.default, self.mean, [-1])), (old_variance, unbiased)
        kept = ((call(aten.mul.Tensor, self._wide(old), 1 - momentum), new) for old, new in pairs)
        return [call(aten.add.Tensor, old, new, alpha=momentum) for old, new in kept]

    def _wide(self, x: fx.Node) -> fx.Node:
        return self._p.to(x, dtype=torch.promote_types(x.meta["val"].dtype, torch.float32))

    def _mean(self, x: fx.Node) -> fx.Node:
        return mean_along(self._p, self._grouped(x), self._pooled, True)

    def _grouped(self, x: fx.Node) -> fx.Node:
        return self._p.call(aten.view.default, x, self._shape)

    def _ungrouped(self, x: fx.Node) -> fx.Node:
        return self._p.call(aten.view.default, x, self._like.shape)

    def _spread(self, x: fx.Node) -> fx.Node:
        return self._p.call(aten.view.default, x, [-1, *[1] * (self._like.dim() - 2)])


@rule(aten.native_group_norm.default, takes="N HxW")
def _group_norm(p: Padder, _: fx.Node, x: fx.Node, weight: Maybe, bias: Maybe, *rest: Any) -> Any:
    if not any(p.axes(x)[1:]):
        return [Padding(p.axes(x)), *[Padding((p.axes(x)[0], ()))] * 2]
    return Results([_Channels(p, x, *rest[-2:]).result(weight, bias)])


@rule(twins.BACKWARD[twins.group_norm])
def _group_norm_backward(
    p: Padder, node: fx.Node, gradient: fx.Node, wanted: Any, *args: Any
) -> Any:
    x, weight, _, groups, epsilon = args
    if not any(p.axes(x)[1:]):
        return _whole_backward(p, node, gradient, wanted, *args)
    return _Channels(p, x, groups, epsilon).gradients(gradient, weight)


@rule(PrivateOps.batch_norm_no_statistics, PrivateOps.batch_norm_functional)
def _batch_norm(p: Padder, _: fx.Node, x: fx.Node, weight: Maybe, bias: Maybe, *rest: Any) -> Any:
    *running, training, momentum, epsilon = rest
    need(training, "it has no statistics")
    norm = _Channels(p, x, None, epsilon)
    moved = norm.moved(running[0], running[1], momentum) if running else []
    return Results([norm.result(weight, bias), None, None, *moved])


@rule(twins.BACKWARD[twins.batch_norm])
def _batch_norm_backward(
    p: Padder, node: fx.Node, gradient: fx.Node, wanted: Any, *args: Any
) -> Any:
    x, weight, _, mean, _, epsilon = args
    if mean is None:
        return _Channels(p, x, None, epsilon).gradients(gradient, weight)
    _check_unpadded(p, x, slice(1, 2))
    return _whole_backward(p, node, gradient, wanted, *args)
