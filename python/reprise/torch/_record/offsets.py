"""Indexing at an offset that is a tensor or a symbolic number, which PyTorch would read or fix."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from reprise.torch import _private
from reprise.torch._record.aliases import Traced
from reprise.torch._record.patches import Patches, is_passed
from reprise.torch._record.tracer import Tracer

aten = torch.ops.aten


def _is_offset(x: object) -> bool:
    return isinstance(x, Tensor) and x.dim() == 0 and x.dtype in (torch.int64, torch.int32)


def _axes_taken(item: object) -> int:
    if isinstance(item, Tensor) and item.dtype in (torch.bool, torch.uint8):
        return int(item.dim())
    return int(item is not None and item is not ... and not isinstance(item, bool))


class Offsets:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer

    def install(self, patches: Patches) -> None:
        for name in ("__getitem__", "__setitem__"):
            patches.function(Tensor, name, self._index)
        patches.enter_context(_private.tracing_with({aten.narrow.Tensor: self._narrow}))

    def _narrow(self, _: Any, x: Tensor, axis: int, start: Tensor, count: int) -> Tensor:
        return self._window(x, axis, torch.where(start < 0, start + x.shape[axis], start), count)

    def _index(self, original: Callable[..., Any], x: Tensor, index: Any, *value: Any) -> Any:
        """Takes each offset first, in a way that keeps its axis."""
        items = list(index) if type(index) is tuple else [index]
        if is_passed():
            return original(x, index, *value)
        axis, given = 0, x
        for place, item in enumerate(items):
            if item is ...:
                axis += x.dim() - sum(map(_axes_taken, items))
            elif axis >= x.dim():
                break
            elif isinstance(item, torch.SymInt):
                x, items[place] = x.select(axis, item).unsqueeze(axis), 0
            elif _is_offset(item) and not (value and x.requires_grad):
                x, items[place] = self._narrow(None, x, axis, item, 1), 0
            elif (count := self._count_of(item)) is not None and not (value and x.requires_grad):
                x, items[place] = self._window(x, axis, item.start, count), slice(None)
            axis += _axes_taken(item)
        return original(x, index if x is given else tuple(items), *value)

    def _count_of(self, item: Any) -> Any:
        """Returns `count` for a slice from `start` to `start + count`."""
        if not isinstance(item, slice) or item.step is not None:
            return None
        if not _is_offset(item.start) or not isinstance(item.stop, Traced):
            return None
        with _private.outside_tracing():
            start, stop = self._tracer.node([item.start, item.stop])
        if stop.target is not aten.add.Tensor or stop.args[0] is not start or stop.kwargs:
            return None
        count = stop.args[1] if isinstance(stop.args[1], int) else stop.args[1].meta["val"]
        return count if isinstance(count, int | torch.SymInt) else None

    def _window(self, x: Tensor, axis: int, start: Tensor, count: Any) -> Tensor:
        """Returns a copy that is written back, and read anew, as a view would be."""
        places = start.to(x.device) + torch.arange(count, device=x.device)
        window = x.index_select(axis, places)
        alias, base = self._tracer.alias(window), self._tracer.alias(x)
        alias.base, alias.op, alias.args = base, aten.index_select.default, (axis, places)
        alias.memory, alias.writes = base.memory, base.memory.writes
        alias.is_read_only = window.requires_grad
        return window
