"""State of the host that a replay would not advance, and large values that are compared whole."""

import gc
import itertools
import operator
import queue
from collections.abc import Iterator
from typing import Any

import numpy as np

from reprise._host_state import Probe, probe_of
from reprise.torch._record.trees import Same

# A larger array is compared by a sample.
_MOST_COMPARED_BYTES = 16 * 2**20


def probe_of_progress(value: Any) -> Probe | None:
    """An iterator written in Python is left to the watch of its attributes."""
    cls = type(value)
    if issubclass(cls, queue.SimpleQueue):
        return value.qsize  # type: ignore[no-any-return]
    if issubclass(cls, Iterator) and not hasattr(cls.__next__, "__code__"):
        return lambda: _place_of(value, depth=4)
    return probe_of(value)


def _place_of(iterator: Any, depth: int) -> list[object]:
    """An iterator has no place that can be read, but what it holds changes as it moves."""
    held = gc.get_referents(iterator)
    held += [x for one in held if type(one) is tuple for x in one]
    inner = [_place_of(x, depth - 1) for x in held if depth and issubclass(type(x), Iterator)]
    count = repr(iterator) if type(iterator) is itertools.count else operator.length_hint(iterator)
    return [count, *map(Same, held), *inner]


class Contents:
    """Of an array, or of a container with too many items for a slot each."""

    def __init__(self, holder: Any) -> None:
        self._holder = holder
        is_large = isinstance(holder, np.ndarray) and holder.nbytes > _MOST_COMPARED_BYTES
        self._sample = probe_of(holder) if is_large else None
        self._first = self._read()

    def is_same(self) -> bool:
        now = self._read()
        if isinstance(now, list):
            return len(now) == len(self._first) and all(map(operator.is_, now, self._first))
        return bool(now == self._first)

    def _read(self) -> Any:
        holder = self._holder
        if self._sample:
            return self._sample()
        if hasattr(holder, "tobytes"):
            return holder.tobytes()
        return [*holder, *dict.values(holder)] if isinstance(holder, dict) else list(holder)
