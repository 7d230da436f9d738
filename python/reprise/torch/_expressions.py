"""Symbolic numbers, as SymPy expressions and as quick Python functions."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

from reprise.torch._private_tracing import python_code

# A SymPy expression, or a plain number.
Expression = Any

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def expression_of(number: Any) -> Expression:
    """Takes a SymInt or the like, or a plain number."""
    if not isinstance(number, SYMBOLIC):
        return number
    expression = number.node.expr
    return int(expression) if expression.is_Integer else expression


def symbols_in(expression: Expression) -> set[Any]:
    return set(getattr(expression, "free_symbols", ()))


def evaluator(symbols: Sequence[Any], expressions: Any) -> Callable[..., Any]:
    """Returns a function from the values of `symbols` to that of an expression.

    Expressions may also be in tuples or lists, at any depth.
    """
    namespace = dict(SYMPY_INTERP)

    def code(x: Any) -> str:
        if isinstance(x, tuple | list):
            items = "".join(f"{code(item)}, " for item in x)
            return f"[{items}]" if isinstance(x, list) else f"({items})"
        if hasattr(x, "free_symbols"):
            return python_code(x)
        namespace[name := f"constant{len(namespace)}"] = x
        return name

    source = f"lambda {', '.join(map(str, symbols))}: {code(expressions)}"
    function: Callable[..., Any] = eval(source, namespace)
    return function


def symbolic_number() -> None:
    """The target of a node whose value follows from the sizes, and so is never called."""


def number_node(graph: fx.Graph, number: Any) -> fx.Node:
    node = graph.call_function(symbolic_number)
    node.meta["val"] = number
    return node
