"""Where a tensor's padding is, and what it holds."""

import enum
import functools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import sympy

from reprise.torch._expressions import Expression
from reprise.torch._private_tracing import FloorDiv

# The sizes of the axes that were merged into one, the outermost first. Each has its padding at its
# end, so (8, n) has some after each of its 8 rows. It is empty for an axis without padding.
Axis = tuple[Expression, ...]


class NoRuleError(Exception):
    """Leaves a call in PyTorch, at the true sizes. The user sees the message."""


class Fill(enum.IntEnum):
    """What is known of a tensor's padding, as long as its valid elements are finite."""

    ANY = 0
    FINITE = 1
    ZERO = 2


class Padding(NamedTuple):
    axes: tuple[Axis, ...]
    fill: Fill = Fill.ANY


def need(condition: object, reason: str) -> None:
    if not condition:
        raise NoRuleError(reason)


def broadcast(rank: int, operands: Iterable[Sequence[Axis]]) -> list[Axis]:
    """Returns the axes that some operands have in common, counted from the last."""
    common: list[Axis] = [()] * rank
    for axes in operands:
        for place, axis in enumerate(axes, rank - len(axes)):
            need(not axis or common[place] in ((), axis), "its operands are padded differently")
            common[place] = axis or common[place]
    return common


def merged(factors: Iterable[Expression], padded: frozenset[Expression]) -> Axis:
    """Returns the axis that has these factors. One without padding joins the one before it."""
    axis: list[Expression] = []
    for factor in factors:
        if axis and not is_padded(factor, padded):
            axis[-1] = _tidy(axis[-1] * factor)
        elif factor != 1:
            axis.append(factor)
    return tuple(axis) if any(is_padded(factor, padded) for factor in axis) else ()


@functools.lru_cache(4096)
def reshaped(
    axes: tuple[Axis, ...],
    old: tuple[Expression, ...],
    new: tuple[Expression, ...],
    padded: frozenset[Expression],
) -> tuple[Axis, ...]:
    """Returns the axes of a view. It deals out the old factors, from the innermost on."""
    factors = (axis or (size,) for axis, size in zip(axes, old, strict=True))
    left = list(merged((factor for axis in factors for factor in axis), padded))
    result = []
    for size in reversed(new):
        taken: list[Expression] = []
        while size != 1:
            need(left and size != 0, "it cuts across a padded axis")
            if (rest := _quotient(size, left[-1])) is not None:
                taken.insert(0, left.pop())
                size = rest
                continue
            need(not is_padded(size, padded), "it cuts across a padded axis")
            outer = _quotient(left[-1], size)
            # If it does not divide, no later size equals this quotient.
            left[-1] = _tidy(FloorDiv(left[-1], size)) if outer is None else outer
            taken.insert(0, size)
            size = 1
        result.append(merged(taken, padded))
    need(math.prod(left) == 1, "it cuts across a padded axis")
    return tuple(reversed(result))


def is_padded(size: Expression, padded: frozenset[Expression]) -> bool:
    return not isinstance(size, int) and not padded.isdisjoint(size.free_symbols)


def _tidy(size: Expression) -> Expression:
    size = sympy.expand(size)
    return int(size) if size.is_Integer else size


def _quotient(size: Expression, factor: Expression) -> Expression | None:
    """Returns None unless the division leaves no remainder, whatever the symbols are."""
    # SymPy's algebra would look into PyTorch's functions, and misread them.
    size, factor = sympy.sympify(size), sympy.sympify(factor)
    calls = {
        call: sympy.Dummy() for call in size.atoms(sympy.Function) | factor.atoms(sympy.Function)
    }
    quotient = sympy.cancel(size.xreplace(calls) / factor.xreplace(calls))
    if sympy.denom(sympy.together(quotient)) != 1:
        return None
    return _tidy(quotient.xreplace({dummy: call for call, dummy in calls.items()}))
