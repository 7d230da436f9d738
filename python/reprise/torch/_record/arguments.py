"""The arguments of a call, and which of their sizes and numbers have been seen to vary."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from reprise.torch._forms import memory_order
from reprise.torch._record.trees import Flattener, is_argument_leaf, is_data

_REMEMBERED_CALLS = 8


class Arguments:
    """Each part is the function's own arguments, or a Python variable that counts as one."""

    def __init__(self, parts: Iterable[Any]) -> None:
        flattener = Flattener(is_argument_leaf, is_data)
        self.leaves, self.containers = flattener.leaves, flattener.containers
        self.keys: list[tuple[Any, ...]] = []
        """For each part, its tree and all of its leaves that no symbol can stand for."""
        self.numbers: list[float] = []
        """The sizes of each tensor and the value of each number, in the order of the leaves."""
        self.ends: list[int] = []
        """For each part, where its numbers end."""
        for part in parts:
            first = len(self.leaves)
            key: list[Any] = [flattener.flatten(part)]
            for x in self.leaves[first:]:
                if isinstance(x, Tensor):
                    key.append((x.dtype, x.device, x.requires_grad, order_of(x)))
                    self.numbers += x.shape
                else:
                    key.append(type(x))
                    self.numbers.append(x.item() if isinstance(x, np.generic) else x)
            self.keys.append(tuple(key))
            self.ends.append(len(self.numbers))

    def are_sizes(self) -> list[bool]:
        """For each of `numbers`."""
        flags = ([True] * x.dim() if isinstance(x, Tensor) else [False] for x in self.leaves)
        return [flag for own in flags for flag in own]


def order_of(x: Tensor) -> tuple[int, ...]:
    """Returns the axes from the outermost in memory on."""
    if x.is_contiguous() or 0 in x.stride():
        return tuple(range(x.dim()))
    return tuple(memory_order(x.stride()))


class Varying(NamedTuple):
    """Equal ones have had the same value in every call that was traced."""

    part: int
    history: tuple[float, ...]


class History:
    """The numbers of the calls that no trace has served."""

    def __init__(self) -> None:
        self._seen: dict[tuple[int, int, int], list[Sequence[float]]] = {}

    def add(self, part: int, key: Any, numbers: Sequence[float]) -> list[Varying | None]:
        # The key itself would keep a model among the arguments alive.
        seen = self._seen.setdefault((part, hash(key), len(numbers)), [])
        if numbers not in seen:
            # The first shows what varies, and the others what varies together.
            seen.append(numbers)
            del seen[1:-_REMEMBERED_CALLS]
        columns = zip(*seen, numbers, strict=True)
        return [Varying(part, column) if len(set(column)) > 1 else None for column in columns]

    def varying(self, arguments: Arguments) -> list[Varying | None]:
        """Notes a call, and returns an entry for each of its numbers."""
        starts = [0, *arguments.ends]
        parts = enumerate(zip(arguments.keys, starts, arguments.ends, strict=False))
        return [x for i, (key, a, b) in parts for x in self.add(i, key, arguments.numbers[a:b])]
