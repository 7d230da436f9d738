"""Questions about the nodes of an FX graph, and edits to them."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from reprise.torch._host_calls import HostCall
from reprise.torch._private import ASSERTIONS, schema_of

aten = torch.ops.aten


def op_name(node: fx.Node) -> str:
    """Returns the op's name without its overload, as PyTorch's profiler has it: "aten::mm"."""
    if schema := schema_of(node.target):
        return str(schema.name)
    if isinstance(node.target, HostCall):
        return node.target.name
    return str(getattr(node.target, "__name__", node.target))


class _Facts(NamedTuple):
    """Of an op. PyTorch's bindings take long to tell them."""

    defaults: dict[str, Any]
    written: tuple[int, ...]
    is_draw: bool


@functools.lru_cache(4096)
def _facts_of(target: Any) -> _Facts:
    given = schema.arguments if (schema := schema_of(target)) else []
    return _Facts(
        {argument.name: argument.default_value for argument in given},
        tuple(index for index, argument in enumerate(given) if argument.is_write),
        torch.Tag.nondeterministic_seeded in getattr(target, "tags", ()),
    )


def named_arguments(node: fx.Node) -> dict[str, Any]:
    """Returns every argument of an ATen op in the order of its schema, defaults included."""
    defaults = _facts_of(node.target).defaults
    return {**defaults, **dict(zip(defaults, node.args, strict=False)), **node.kwargs}


def arguments(node: fx.Node) -> tuple[Any, ...]:
    """Returns every argument by position."""
    if schema_of(node.target):
        return tuple(named_arguments(node).values())
    return tuple(node.args)


def first_operand(node: fx.Node) -> fx.Node:
    """Returns the first argument, of an op that takes a tensor there."""
    operand = node.args[0]
    assert isinstance(operand, fx.Node)
    return operand


def outputs_of(graph: fx.Graph) -> Sequence[fx.node.Argument]:
    """Returns what a graph of AOTAutograd's returns, which is flat."""
    outputs = graph.output_node().args[0]
    assert isinstance(outputs, Sequence)
    return outputs


def written_operands(node: fx.Node) -> list[fx.Node]:
    """Returns the operands that the op changes in place."""
    written: list[fx.Node] = []
    if isinstance(node.target, HostCall):
        fx.map_arg([node.args[index] for index in node.target.writes], written.append)
    elif schema_of(node.target) and (positions := _facts_of(node.target).written):
        fx.map_arg([arguments(node)[index] for index in positions], written.append)
    return written


def has_effects(node: fx.Node) -> bool:
    """Returns whether the node must stay although nothing uses its value."""
    if isinstance(node.target, HostCall):
        return node.target.has_effects or bool(node.target.writes)
    return node.target in ASSERTIONS or bool(node.is_impure())


def is_assertion(node: fx.Node) -> bool:
    target = node.target
    return target.may_refuse if isinstance(target, HostCall) else target in ASSERTIONS


def is_barrier(node: fx.Node) -> bool:
    return isinstance(node.target, HostCall) and node.target.is_barrier


def is_pick(node: fx.Node) -> bool:
    """Returns whether the node takes one result of an op that has several."""
    return node.target is operator.getitem


def picks(node: fx.Node, index: int) -> list[fx.Node]:
    """Returns the nodes that take one result of `node`."""
    return [user for user in node.users if is_pick(user) and user.args[1] == index]


def is_draw(node: fx.Node) -> bool:
    """Returns whether the op may take numbers from PyTorch's generator."""
    return schema_of(node.target) is not None and _facts_of(node.target).is_draw


def is_view(node: fx.Node) -> bool:
    """Returns whether the result shares the memory of the first operand."""
    if is_pick(node):
        return is_view(first_operand(node))
    return bool(getattr(node.target, "is_view", False))


def memory_of(node: fx.Node) -> fx.Node:
    """Returns the node that made the memory in which the value of `node` lies."""
    while is_view(node):
        node = first_operand(node)
    return node


def holding(graph: fx.Graph, constants: object) -> Any:
    """Returns a module with the graph and its constants, and none of the code, which is slow."""
    module = torch.nn.Module()
    module.graph = graph
    for node in graph.find_nodes(op="get_attr"):
        setattr(module, node.target, getattr(constants, node.target))
    return module


def insert_before(node: fx.Node, target: Callable[..., Any], *args: Any, **meta: Any) -> fx.Node:
    """Adds a call that has the module path and the source line of `node`."""
    with node.graph.inserting_before(node):
        added = node.graph.call_function(target, args)
    added.meta = node.meta | meta
    return added
