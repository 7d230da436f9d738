"""Runs an op that has no rule in PyTorch, on the valid parts of its operands."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, fx

from reprise.torch._expressions import SYMBOLIC, evaluator, expression_of, symbols_in
from reprise.torch._host_calls import HostCall
from reprise.torch._lowerings import LOWERINGS
from reprise.torch._nodes import (
    has_effects,
    is_assertion,
    is_draw,
    is_pick,
    op_name,
    written_operands,
)
from reprise.torch._padding.axes import Padding
from reprise.torch._padding.padder import Padder
from reprise.torch._padding.regions import Region, Sizes

TRUE_SIZES = "true_sizes"

Convert = Callable[[Any, Sizes], Any]


class NotPaddableError(Exception):
    """A graph needs a plan for each set of sizes. The user sees the message."""


def at_true_sizes(padder: Padder, node: fx.Node, reason: str) -> Any:
    """Changes the node's target, and returns what a rule would."""
    name = op_name(node)
    if written_operands(node) or "as_strided" in name:
        raise NotPaddableError(f"{name} needs the memory of a tensor whose sizes vary")
    operands = node.all_input_nodes
    converters = [_converter(padder, operand) for operand in operands]
    places = {operand: _Place(index) for index, operand in enumerate(operands)}
    template = fx.map_arg((node.args, node.kwargs), places.__getitem__)
    target = node.target if callable(node.target) else getattr(Tensor, node.target)
    node.meta["val"], padding, finish = _result(padder, node.meta.get("val"))
    for pick in filter(is_pick, node.users):
        pick.meta["val"] = node.meta["val"][pick.args[1]]

    def run(sizes: Sizes, *given: Any) -> Any:
        true = [convert(x, sizes) for convert, x in zip(converters, given, strict=True)]
        args, kwargs = fx.node.map_aggregate(
            template, lambda x: true[x.index] if isinstance(x, _Place) else x
        )
        return finish(target(*args, **kwargs), sizes)

    is_known = not isinstance(node.meta["val"], Tensor) or padder.has_known_sizes(node.meta["val"])
    padder.context.is_slower |= node.target in LOWERINGS and is_known and not is_draw(node)
    if is_draw(node):
        reason = "it draws from PyTorch's generator"
    elif node.target not in LOWERINGS:
        reason = getattr(node.target, "reason", "Reprise has no such op")
    stays = has_effects(node) or not name.startswith("aten::")
    call = HostCall(name, run, reason, has_effects=stays, may_refuse=is_assertion(node))
    node.op, node.target = "call_function", call
    node.args, node.kwargs = (_sizes(padder), *operands), {}
    return padding


class _Place:
    def __init__(self, index: int) -> None:
        self.index = index


def _sizes(padder: Padder) -> fx.Node:
    return next(x for x in padder.graph.find_nodes(op="placeholder") if x.target == TRUE_SIZES)


def _as_it_is(x: Any, _: Sizes) -> Any:
    return x


def _converter(padder: Padder, operand: fx.Node) -> Convert:
    symbols, value = padder.context.symbols, operand.meta.get("val")
    if isinstance(value, SYMBOLIC) and symbols_in(expression_of(value)) <= set(symbols):
        evaluate = evaluator(symbols, expression_of(value))
        return lambda _, sizes: evaluate(*sizes.true)
    if operand not in padder.context.paddings:
        return _as_it_is
    if not isinstance(value, Tensor):
        raise NotPaddableError(f"the results of {op_name(operand)} are used as a whole")
    return Region(symbols, padder.context.fakes.packed(value), padder.axes(operand)).unpad


def _result(padder: Padder, value: Any) -> tuple[Any, Any, Convert]:
    """Returns the value as the new node gives it, its padding, and the way to pad it."""
    if isinstance(value, tuple | list):
        values, paddings, converters = zip(*(_result(padder, x) for x in value), strict=True)
        if any(isinstance(one, list) for one in paddings):
            raise NotPaddableError("an op returns lists within a list")

        def finish(results: Any, sizes: Sizes) -> Any:
            return [convert(x, sizes) for convert, x in zip(converters, results, strict=True)]

        return values, list(paddings), finish
    padding: Padding | None = padder.new_padding(value)
    if padding is None:
        return value, None, _as_it_is
    # A view would lie wherever the true sizes put it.
    packed = padder.context.fakes.packed(value)
    region = Region(padder.context.symbols, packed, padding.axes)
    pad = region.pad if any(padding.axes) else lambda x, _: x.clone() if x.storage_offset() else x
    return packed, padding, lambda x, sizes: pad(x, sizes) if isinstance(x, Tensor) else x
