"""Memory that all recorded steps of one stream use in turn, at addresses that seldom change."""

import functools
import threading
import weakref
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

import reprise as rp
from reprise.torch._devices import Settings
from reprise.torch._forms import Form
from reprise.torch._launch import Allocate
from reprise.torch._recording import Memory

_ALIGNMENT_BYTES = 256


class Tenant(NamedTuple):
    """A tensor in an arena, and the first and the last stage that need it."""

    form: Form
    first: int = 0
    last: int = 0


class Arena:
    """It lives as long as a plan that uses it, and is as large as the largest has needed."""

    def __init__(self, device: torch.device) -> None:
        self.lock = threading.RLock()
        """Held during a step."""
        self._device = device
        self._size_bytes = 0
        self._bytes: Tensor | None = None
        self._tensors: dict[tuple[int, Form], Tensor] = {}

    def place(self, tenants: Sequence[Tenant]) -> list[Allocate]:
        """Makes room. Each function of the result returns a tensor that serves for one step."""
        placed: list[tuple[int, int, Tenant]] = []
        offsets = {}
        for index, tenant in sorted(enumerate(tenants), key=lambda x: -_room_bytes(x[1].form)):
            size_bytes = _room_bytes(tenant.form)
            taken = (
                x[:2] for x in placed if x[2].first <= tenant.last and tenant.first <= x[2].last
            )
            offsets[index] = offset = _first_gap(taken, size_bytes)
            placed.append((offset, offset + size_bytes, tenant))
        self._grow(max((end for _, end, _ in placed), default=0))
        return [
            functools.partial(self._tensor, (offsets[index], tenant.form))
            for index, tenant in enumerate(tenants)
        ]

    def _grow(self, size_bytes: int) -> None:
        if self._bytes is not None and size_bytes <= self._size_bytes:
            return
        # The old memory goes first, so that the two are never held together.
        had_memory, self._bytes = self._bytes is not None, None
        self._tensors.clear()
        if had_memory and self._device.type == "cuda":
            torch.cuda.empty_cache()
        size_bytes = max(size_bytes, self._size_bytes)
        with torch.inference_mode(False):
            room = torch.empty(
                size_bytes + _ALIGNMENT_BYTES, dtype=torch.uint8, device=self._device
            )
            self._bytes = room[-room.data_ptr() % _ALIGNMENT_BYTES :]
        self._size_bytes = size_bytes

    def _tensor(self, key: tuple[int, Form]) -> Tensor:
        tensor = self._tensors.get(key)
        if tensor is None:
            self._grow(0)  # An attempt to grow may have failed.
            assert self._bytes is not None
            offset, form = key
            with torch.inference_mode(False):
                room = self._bytes[offset : offset + _room_bytes(form)].view(form.dtype)
                tensor = self._tensors[key] = room.as_strided(form.shape, form.strides)
        return tensor


_arenas: weakref.WeakValueDictionary[object, Arena] = weakref.WeakValueDictionary()


def arena_of(device: torch.device, stream: int | None, purpose: str) -> Arena:
    return _arenas.setdefault((device, stream, purpose), Arena(device))


def place_in_arena(
    settings: Settings,
    memories: Sequence[Memory],
    stages: Sequence[rp.Stage],
    block_bytes: Sequence[int],
) -> dict[int, Allocate]:
    """Places a plan's blocks, and its results too unless PyTorch may free some between stages."""
    tenants: dict[int, Tenant] = {}
    for index, stage in enumerate(stages):
        for number in stage.memories:
            if number >= len(memories):
                size_bytes = block_bytes[number - len(memories)]
                form = Form((size_bytes,), (1,), 0, torch.uint8, settings.device)
                first = tenants[number].first if number in tenants else index
                tenants[number] = Tenant(form, first, index)
            elif memories[number].is_result and len(stages) == 1:
                tenants[number] = Tenant(memories[number].form)
    arena = arena_of(settings.device, settings.stream, "values")
    return dict(zip(tenants, arena.place(list(tenants.values())), strict=True))


def _room_bytes(form: Form) -> int:
    """Of a form without gaps."""
    size_bytes: int = form.element_count * form.dtype.itemsize
    return -(-size_bytes // _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES


def _first_gap(taken: Iterable[tuple[int, int]], size_bytes: int) -> int:
    offset = 0
    for begin, end in sorted(taken):
        if begin - offset >= size_bytes:
            break
        offset = max(offset, end)
    return offset
