"""Checks and converts what the iterable of an `InputQueue` yields."""

from collections.abc import Iterable, Sequence
from typing import Any

from numpy.typing import NDArray

from reprise._core import InputSpec
from reprise._errors import InvalidArgument
from reprise._host import encode


class Batches:
    def __init__(self, batches: Iterable[object], specs: Sequence[InputSpec]) -> None:
        self._batches = iter(batches)
        self._specs = specs

    def __call__(self) -> list[NDArray[Any]] | None:
        """Returns the next batch as dense arrays that fit the queue's memory, if there is one."""
        try:
            batch = next(self._batches)
        except StopIteration:
            return None
        if not isinstance(batch, tuple | list) or len(batch) != len(self._specs):
            given = len(batch) if isinstance(batch, tuple | list) else type(batch).__name__
            raise InvalidArgument(
                f"InputQueue: a batch is a tuple or list of {len(self._specs)} arrays, not {given}"
            )
        arrays = [encode(x, spec.dtype)[0] for x, spec in zip(batch, self._specs, strict=True)]
        for index, (array, spec) in enumerate(zip(arrays, self._specs, strict=True)):
            most_rows, *row = spec.shape
            if not array.ndim or list(array.shape[1:]) != row or not 1 <= len(array) <= most_rows:
                raise InvalidArgument(
                    f"InputQueue: array {index} of a batch is {list(array.shape)}, where 1 to "
                    f"{most_rows} rows of {row} fit"
                )
            if len(array) != len(arrays[0]):
                raise InvalidArgument(
                    f"InputQueue: array {index} of a batch has {len(array)} rows, but array 0 has "
                    f"{len(arrays[0])}"
                )
        return arrays
