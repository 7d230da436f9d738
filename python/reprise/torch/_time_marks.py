"""Points in time, on the host's clock or in a GPU's stream."""

import time
from typing import Any

import torch

from reprise.torch import _private

Mark = Any


class HostClock:
    """On the CPU, work is done when its call returns."""

    device = torch.device("cpu")

    def follow_stream(self) -> None:
        pass

    def mark(self) -> Mark:
        return time.perf_counter()

    def has_passed(self, mark: Mark) -> bool:
        return True

    def microseconds(self, start: Mark, end: Mark) -> float:
        return float(end - start) * 1e6


class StreamClock:
    """A mark passes once the host has set it and the GPU has done all that came before.

    So the time between two marks is what they add to the step, whichever of the two is ahead.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream = torch.cuda.current_stream(device)

    def follow_stream(self) -> None:
        """Sets later marks in the stream that is current now."""
        if _private.current_stream(self.device.index) != self._stream.cuda_stream:
            self._stream = torch.cuda.current_stream(self.device)

    def mark(self) -> Mark:
        event = torch.cuda.Event(enable_timing=True)
        event.record(self._stream)
        return event

    def has_passed(self, mark: Mark) -> bool:
        return bool(mark.query())

    def microseconds(self, start: Mark, end: Mark) -> float:
        """Waits for both marks. In two streams, they may pass in either order."""
        start.synchronize()
        end.synchronize()
        return max(float(start.elapsed_time(end)) * 1e3, 0.0)


Clock = HostClock | StreamClock


def clock_of(device: torch.device) -> Clock:
    return StreamClock(device) if device.type == "cuda" else HostClock()
