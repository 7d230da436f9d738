"""Runs one stage on PyTorch's memory.

The host's time for each tensor decides the speed of a small model's step, so a call does little
more than allocate what the stage makes and look up addresses.
"""

import copy
import functools
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Container, Sequence

import torch
from torch import Tensor

import reprise as rp
from reprise.torch import _private
from reprise.torch._recording import ALIGNMENT_BYTES, Memory
from reprise.torch._value_checks import raise_if_from_a_check

Allocate = Callable[[], Tensor]

_BLOCK_ALIGNMENT = 256


def allocator_of_result(memory: Memory) -> Allocate:
    form = memory.form
    allocate = (
        _private.empty_strided_cpu if form.device.type == "cpu" else _private.empty_strided_cuda
    )
    return functools.partial(allocate, form.shape, form.strides, form.dtype)


def allocator_of_block(size_bytes: int, on_cpu: bool) -> Allocate:
    if not on_cpu:
        return functools.partial(_private.empty_strided_cuda, (size_bytes,), (1,), torch.uint8)
    # PyTorch would take a large block fresh from the system at each step.
    idle: deque[Tensor] = deque(maxlen=1)

    def allocate() -> Tensor:
        try:
            room = idle.pop()
        except IndexError:
            with torch.inference_mode(False):
                room = _private.empty_strided_cpu(
                    (size_bytes + _BLOCK_ALIGNMENT,), (1,), torch.uint8
                )
        block = room.narrow(0, -room.data_ptr() % _BLOCK_ALIGNMENT, size_bytes)
        weakref.finalize(block, idle.append, room)
        return block

    return allocate


class Launch:
    """A stage that takes the memories which exist before it, and returns those that it makes."""

    def __init__(
        self,
        stage: rp.Stage,
        made: dict[int, Allocate],
        memories: Sequence[Memory],
        written: Container[int],
        waits_for: rp.Device | None,
    ) -> None:
        self.taken = [number for number in stage.memories if number not in made]
        self.stage = stage
        self._run_stage: Callable[[list[int]], None] = stage.run
        self._allocators = list(made.values())
        places = {number: place for place, number in enumerate([*self.taken, *made])}
        self._order = [places[number] for number in stage.memories]
        self._hosts = {
            place: memories[number]
            for place, number in enumerate(self.taken)
            if number < len(memories)
        }
        self._written = {place for place, number in enumerate(self.taken) if number in written}
        self._waits_for = waits_for

    def run(self, *taken: Tensor) -> list[Tensor]:
        made = [allocate() for allocate in self._allocators]
        try:
            self._run([*taken, *made])
        except rp.IndexOutOfRange as error:
            raise_if_from_a_check(error)
            raise
        except rp.InvalidArgument:
            if not self._run_on_aligned_copies([*taken, *made]):
                raise
        return made

    def through(self, run_stage: Callable[[list[int]], None]) -> "Launch":
        """Returns the same launch, with `run_stage` in the place of the stage's `run`."""
        other = copy.copy(self)
        other._run_stage = run_stage
        return other

    def _run(self, tensors: list[Tensor]) -> None:
        self._run_stage([tensors[place].data_ptr() for place in self._order])
        if self._waits_for is not None:
            self._waits_for.wait()  # The work is done, so this only raises an index out of range.

    def _run_on_aligned_copies(self, tensors: list[Tensor]) -> bool:
        """Returns whether any tensor was not where the stage expects it."""
        originals = {
            place: tensors[place]
            for place, memory in self._hosts.items()
            if tensors[place].numel()
            and tensors[place].data_ptr() % ALIGNMENT_BYTES != memory.misalignment
        }
        if any(x.data_ptr() % x.itemsize for x in originals.values()):
            warnings.warn(
                "Reprise copies tensors at each call that are not aligned to their dtype, as "
                "weights mapped from a file can be. A copy.deepcopy of the model has aligned ones.",
                stacklevel=1,
            )
        for place, x in originals.items():
            memory = self._hosts[place]
            size_bytes = memory.form.layout.extent_bytes
            room = torch.empty(memory.misalignment + size_bytes, dtype=torch.uint8, device=x.device)
            tensors[place] = room[memory.misalignment :].copy_(_bytes_of(x, size_bytes))
        if originals:
            self._run(tensors)
        for place in self._written & originals.keys():
            _bytes_of(originals[place], len(tensors[place])).copy_(tensors[place])
        return bool(originals)


def _bytes_of(x: Tensor, count: int) -> Tensor:
    empty = torch.empty(0, dtype=torch.uint8, device=x.device)
    return empty.set_(x.untyped_storage(), x.storage_offset() * x.itemsize, (count,))
