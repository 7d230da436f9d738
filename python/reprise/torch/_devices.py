"""Reprise's devices as guests of PyTorch: on its stream, in its memory and by its switches."""

import atexit
import contextlib
import functools
import threading
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import fx

import reprise as rp
from reprise.torch import _private
from reprise.torch._lowerings import CONVOLUTIONS, PRODUCTS
from reprise.torch._value_checks import raise_if_from_a_check

_ALIGNMENT_BYTES = 256

_thread = threading.local()


def tf32_switches(nodes: Iterable[fx.Node]) -> list[str]:
    """Returns PyTorch's switches that must all allow TF32, as a Reprise device has only one."""
    targets = {node.target for node in nodes}
    if not targets & CONVOLUTIONS:
        return ["matmul"]
    return ["matmul", "conv"] if targets & PRODUCTS else ["conv"]


class Settings(NamedTuple):
    """What a Reprise device is opened with."""

    device: torch.device
    stream: int | None
    tf32: bool
    deterministic: bool

    @staticmethod
    def current(device: torch.device, tf32_switches: list[str]) -> "Settings":
        """Returns what PyTorch would run an op with now."""
        deterministic = _private.is_deterministic()
        if device.type == "cpu":
            return Settings(device, None, False, deterministic)
        return Settings(
            device,
            _private.current_stream(device.index),
            all(_private.float32_precision("cuda", op) == "tf32" for op in tf32_switches),
            deterministic or _private.is_cudnn_deterministic(),
        )

    @property
    def is_current(self) -> bool:
        """Whether PyTorch would allocate and launch on this GPU and stream."""
        index = self.device.index
        return self.stream is None or (
            index == _private.current_gpu() and self.stream == _private.current_stream(index)
        )

    @contextlib.contextmanager
    def made_current(self) -> Iterator[None]:
        """The work in the block is ordered with that of the stream which is current around it."""
        assert self.stream is not None
        outer = torch.cuda.current_stream(self.device)
        own = (
            torch.cuda.ExternalStream(self.stream, self.device)
            if self.stream
            else torch.cuda.default_stream(self.device)
        )
        with torch.cuda.device(self.device):
            if outer.cuda_stream == self.stream:
                yield
                return
            own.wait_stream(outer)
            with torch.cuda.stream(own):
                yield
            outer.wait_stream(own)

    def make_context(self) -> None:
        """Autograd's thread has no CUDA context before such a call, and libraries expect one."""
        if self.stream is not None and not hasattr(_thread, "has_context"):
            torch.cuda.current_stream().query()
            _thread.has_context = True


class _PyTorchAllocator:
    """Takes the device's own memory from PyTorch's allocator, which then counts and reuses it."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._blocks: dict[int, torch.UntypedStorage] = {}

    def allocate(self, size_bytes: int) -> int:
        try:
            block = torch.UntypedStorage(size_bytes + _ALIGNMENT_BYTES, device=self._device)
        except torch.OutOfMemoryError:
            return 0
        # Earlier work on PyTorch's stream may still use the block, and any stream must be free to.
        if self._device.type == "cuda":
            torch.cuda.current_stream(self._device).synchronize()
        address: int = block.data_ptr() + -block.data_ptr() % _ALIGNMENT_BYTES
        self._blocks[address] = block
        return address

    def deallocate(self, address: int, _: int) -> None:
        del self._blocks[address]


@functools.cache
def open_device(settings: Settings) -> rp.Device:
    """Returns the one device that all programs with these settings share."""
    device = rp.Device.open(
        str(settings.device),
        compute_stream=settings.stream,
        allocator=_PyTorchAllocator(settings.device),
        scratch=0,  # Only planning works eagerly, and a stack would outlast that.
        tf32=settings.tf32,
        deterministic=settings.deterministic,
    )
    if settings.device.type == "cuda":
        atexit.register(_raise_pending_error, device)
    return device


def _raise_pending_error(device: rp.Device) -> None:
    """No later call raises an index out of range of the last one."""
    try:
        device.wait()
    except rp.IndexOutOfRange as error:
        raise_if_from_a_check(error)
        raise
    except rp.Error:
        return  # Such as that of a forked child, whose parent has the device.
