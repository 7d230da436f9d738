"""Rules for reads and writes at indices. An index in the padding becomes zero, which is valid."""

from typing import Any

import torch
from torch import fx

from reprise.torch._padding.axes import Axis, Fill, Padding, broadcast, need
from reprise.torch._padding.moves import shape_of
from reprise.torch._padding.padder import Padder, rule
from reprise.torch._private import PrivateOps

aten = torch.ops.aten


def _planned(p: Padder, index: fx.Node, x: fx.Node, axis: int, *, wraps: bool = False) -> fx.Node:
    """Returns the places in the padded `x`. One that is out of range for the true size stays so."""
    need(index.meta["val"].dtype in (torch.int64, torch.int32), "it indexes with a mask")
    need(p.axes(x) and shape_of(x)[axis] != 0, "it indexes nothing")
    factors = p.axes(x)[axis]
    if not factors:
        return p.with_fill(index, Fill.ZERO)
    size, padding = x.meta["val"].shape[axis], Padding(p.axes(index))

    def as_is(op: Any, *args: Any, **options: Any) -> fx.Node:
        """A symbolic number then stands for its planned value."""
        return p.call_as_is(padding, op, *args, **options)

    index = p.to(index, dtype=torch.int64)
    if wraps:
        wrapped = p.call(aten.add.Tensor, index, size)
        index = p.call(aten.where.self, p.call(aten.lt.Scalar, index, 0), wrapped, index)
    is_inside = p.call(
        aten.logical_and.default,
        p.call(aten.ge.Scalar, index, 0),
        p.call(aten.lt.Scalar, index, size),
    )
    place, rest, stride = None, index, 1
    for factor in map(p.size, reversed(factors[1:])):
        digit = as_is(aten.mul.Tensor, p.call(aten.remainder.Scalar, rest, factor), stride)
        place = as_is(aten.add.Tensor, place, digit) if place else digit
        rest, stride = (
            p.call(aten.div.Scalar_mode, rest, factor, rounding_mode="floor"),
            stride * factor,
        )
    if place:
        index = as_is(aten.add.Tensor, place, as_is(aten.mul.Tensor, rest, stride))
    beyond = p.call_as_is(
        None, aten.scalar_tensor.default, size, dtype=torch.int64, device=index.meta["val"].device
    )
    return p.masked(p.call(aten.where.self, is_inside, index, beyond), 0)


@rule(aten.embedding.default)
def _embedding(p: Padder, node: fx.Node, table: fx.Node, indices: fx.Node, *_: Any) -> Padding:
    p.put(node, 1, _planned(p, indices, table, 0))
    return Padding((*p.axes(indices), p.axes(table)[1]))


@rule(aten.embedding_dense_backward.default)
def _embedding_backward(
    p: Padder, node: fx.Node, gradient: fx.Node, indices: fx.Node, *options: Any
) -> Any:
    need(not options[-1], "it scales by frequency")
    broadcast(len(p.axes(indices)), [p.axes(gradient)[:-1], p.axes(indices)])
    p.put(node, 0, p.with_fill(gradient, Fill.ZERO))
    p.put(node, 1, p.with_fill(indices, Fill.ZERO))
    return Padding(((), p.axes(gradient)[-1]))


def _check_beside(p: Padder, x: fx.Node, axis: int, indices: fx.Node) -> None:
    """Along the other axes, `gather` and `scatter` pair the places of the two."""
    for place, pair in enumerate(zip(p.axes(x), p.axes(indices), strict=True)):
        is_plain = pair[0] == pair[1] or all(len(one) <= 1 for one in pair)
        need(is_plain or place == axis % len(p.axes(x)), "its operands are padded differently")


@rule(aten.gather.default)
def _gather(p: Padder, node: fx.Node, x: fx.Node, axis: int, indices: fx.Node, _: bool) -> Padding:
    need(len(p.axes(x)) == len(p.axes(indices)), "its operands differ in rank")
    _check_beside(p, x, axis, indices)
    p.put(node, 2, _planned(p, indices, x, axis))
    return Padding(p.axes(indices))


@rule(aten.scatter_add.default, aten.scatter.src, aten.scatter.value)
def _scatter(
    p: Padder, node: fx.Node, x: fx.Node, axis: int, indices: fx.Node, updates: Any
) -> Any:
    need(len(p.axes(x)) == len(p.axes(indices)), "its operands differ in rank")
    _check_beside(p, x, axis, indices)
    if isinstance(updates, fx.Node):
        need(p.axes(updates) == p.axes(indices), "its updates reach further than its indices")
    if node.target is aten.scatter_add.default:
        p.put(node, 3, p.with_fill(updates, Fill.ZERO))
    else:
        # Only then do the writes of the padding land in the padding.
        pairs = enumerate(zip(p.axes(x), p.axes(indices), strict=True))
        is_apart = all(not b or (a == b and i != axis % len(p.axes(x))) for i, (a, b) in pairs)
        need(is_apart, "the count of its writes varies")
    p.put(node, 2, _planned(p, indices, x, axis))
    return Padding(p.axes(x))


def _selected(p: Padder, x: fx.Node, indices: list[fx.Node | None]) -> tuple[Axis, ...]:
    """Returns the axes of `x[indices]`."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    new = broadcast(max(len(p.axes(i)) for i in given.values()), map(p.axes, given.values()))
    others = [axis for place, axis in enumerate(p.axes(x)) if place not in given]
    place = min(given) if max(given) - min(given) < len(given) else 0
    return (*others[:place], *new, *others[place:])


def _along(p: Padder, x: fx.Node, axis: int, index: fx.Node) -> tuple[Axis, ...]:
    need(p.axes(x), "it indexes a single number")
    axes = list(p.axes(x))
    axes[axis] = (*p.axes(index), ())[0]
    return tuple(axes)


def _set_all(p: Padder, node: fx.Node, x: fx.Node, indices: list[fx.Node | None]) -> None:
    p.put(node, 1, [i and _planned(p, i, x, axis, wraps=True) for axis, i in enumerate(indices)])


@rule(aten.index_select.default)
def _index_select(p: Padder, node: fx.Node, x: fx.Node, axis: int, index: fx.Node) -> Padding:
    axes = _along(p, x, axis, index)
    p.put(node, 2, _planned(p, index, x, axis))
    return Padding(axes)


@rule(aten.index.Tensor, PrivateOps.unsafe_index)
def _index(p: Padder, node: fx.Node, x: fx.Node, indices: list[fx.Node | None]) -> Padding:
    _set_all(p, node, x, indices)
    return Padding(_selected(p, x, indices))


@rule(aten.index_add.default, aten.index_copy.default)
def _write_along(
    p: Padder, node: fx.Node, x: fx.Node, axis: int, index: fx.Node, *rest: Any
) -> Any:
    need(_along(p, x, axis, index) == p.axes(rest[0]), "its operands are padded differently")
    if node.target is aten.index_add.default:
        p.put(node, 3, p.with_fill(rest[0], Fill.ZERO))
    else:
        need(not any(p.axes(index)), "the count of its writes varies")
    p.put(node, 2, _planned(p, index, x, axis))
    return Padding(p.axes(x))


@rule(aten.index_put.default, PrivateOps.unsafe_index_put)
def _index_put(
    p: Padder, node: fx.Node, x: fx.Node, indices: list[Any], updates: fx.Node, adds: bool
) -> Padding:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) == 1 and given[0][1].meta["val"].dtype == torch.bool:
        (first, mask), is_scalar = given[0], all(n == 1 for n in shape_of(updates))
        is_alike = p.axes(x)[first : first + len(p.axes(mask))] == p.axes(mask)
        need(is_scalar and is_alike, "the count of its updates depends on the data")
        return Padding(p.axes(x))
    selected = _selected(p, x, indices)
    need(len(p.axes(updates)) <= len(selected), "its updates have more axes than their place")
    is_covered = broadcast(len(selected), [p.axes(updates)]) == list(selected)
    broadcast(len(selected), [selected, p.axes(updates)])
    if any(any(p.axes(index)) for _, index in given):
        need(adds and is_covered, "the count of its writes varies")
        p.put(node, 2, p.with_fill(updates, Fill.ZERO))
    _set_all(p, node, x, indices)
    return Padding(p.axes(x))
