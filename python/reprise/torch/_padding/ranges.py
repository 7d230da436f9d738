"""Decides at which sizes a call's plan is made."""

import functools
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from reprise.torch._expressions import Expression, evaluator, symbols_in
from reprise.torch._private_tracing import conditions_of

# Sizes get a plan without padding once they have come so often, and in such a share of the calls.
_CALLS_TO_EARN = 16
_SHARE_TO_EARN = 1 / 4
_REMEMBERED_SIZES = 4096


def end_of_range(size: int) -> int:
    """Ranges end at each power of two, and halfway between two."""
    step = 1 << max((size - 1).bit_length() - 2, 0)
    return -(-size // step) * step


class Ranges:
    """The ranges of one traced graph. Each set of sizes has a number for each `padded` symbol."""

    def __init__(self, shapes: Any, padded: Sequence[Any], factors: Collection[Expression]) -> None:
        """`shapes` is the `ShapeEnv`, and `factors` are as `PaddedGraph` has them."""
        conditions = [x for x in conditions_of(shapes) if symbols_in(x) <= set(padded)]
        self._holds = evaluator(padded, conditions)
        self._factors = evaluator(padded, list(factors))
        self._calls: Counter[tuple[int, ...]] = Counter()
        self._call_count = 0
        self._earned: set[tuple[int, ...]] = set()
        self.bounds = functools.lru_cache(_REMEMBERED_SIZES)(self._bounds)

    def has_earned_own_plan(self, sizes: tuple[int, ...]) -> bool:
        """Counts a call."""
        if len(self._calls) > _REMEMBERED_SIZES:
            self._calls.clear()
            self._call_count = 0
        self._calls[sizes] += 1
        self._call_count += 1
        if self._calls[sizes] >= max(_CALLS_TO_EARN, _SHARE_TO_EARN * self._call_count):
            self._earned.add(sizes)
        return sizes in self._earned

    def _bounds(self, sizes: tuple[int, ...]) -> tuple[int, ...]:
        """Returns the largest sizes in their ranges for which the traced graph holds."""
        true = self._factors(*sizes)

        def serve(bounds: Sequence[int]) -> bool:
            try:
                planned = self._factors(*bounds)
                is_larger = all(a >= b for a, b in zip(planned, true, strict=True))
                return is_larger and all(self._holds(*bounds))
            except ArithmeticError:
                return False

        ends = [end_of_range(size) if size > 0 else size for size in sizes]
        if serve(ends):
            return tuple(ends)
        bounds = list(sizes)
        for index, size in enumerate(sizes):
            candidates = range(ends[index], size, -1)
            serving = (n for n in candidates if serve([*bounds[:index], n, *bounds[index + 1 :]]))
            bounds[index] = next(serving, size)
        return tuple(bounds)
