"""Times a call, in the same way for Reprise and for PyTorch."""

import statistics
import time
import warnings

import torch
from floors import Ceilings
from sides import Call

_READINGS = 7
# A slow call stops at three readings once they have taken this long.
_ENOUGH_MICROSECONDS = 20_000
# About 0.4 ms.
_SHORTEST_HEAD_START_CYCLES = 700_000
_LONGEST_HEAD_START_CYCLES = 16 * _SHORTEST_HEAD_START_CYCLES


class HostClock:
    """For the CPU: the wall time of a call, with warm caches."""

    def replayed(self, call: Call) -> Call:
        return call

    def microseconds(self, call: Call) -> float:
        """Returns the median reading."""
        call()
        readings: list[float] = []
        while len(readings) < (3 if sum(readings) > _ENOUGH_MICROSECONDS else _READINGS):
            readings.append(self._read(call))
        return statistics.median(readings)

    def _read(self, call: Call) -> float:
        began = time.perf_counter()
        call()
        return 1e6 * (time.perf_counter() - began)


class GpuClock(HostClock):
    """The GPU's time between two events, which the host queues while a kernel spins.

    A read of twice the L2 cache comes before the call, so that its operands are not in the cache.
    Another ends the timed span, so that writing its results back to memory counts. The caller
    subtracts that read and the launch, as the reading for an op on one element.
    """

    def __init__(self) -> None:
        cache_bytes = torch.cuda.get_device_properties().L2_cache_size
        self._filler = torch.ones(cache_bytes // 2048, 1024, device="cuda")
        self._sums = self._filler.sum(1)
        self._start, self._end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._head_start = _SHORTEST_HEAD_START_CYCLES

    def replayed(self, call: Call) -> Call:
        """Returns the call as a CUDA graph, unless it waits for the GPU and so cannot be one."""
        call()
        if _waits_for_gpu(call):
            return call
        graph = torch.cuda.CUDAGraph()
        # `torch.cuda.graph` would also empty the allocator's cache.
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            results = call()
        finally:
            graph.capture_end()

        def replay(_owner_of_operands: Call = call) -> list[torch.Tensor]:
            graph.replay()
            return list(results)

        return replay

    def microseconds(self, call: Call) -> float:
        self._head_start = _SHORTEST_HEAD_START_CYCLES
        return super().microseconds(call)

    def _read(self, call: Call) -> float:
        while True:
            torch.cuda._sleep(self._head_start)
            self._flush()
            self._start.record()
            call()
            self._flush()
            self._end.record()
            was_ahead = not self._start.query()
            self._end.synchronize()
            # A call that waits for the GPU can never be ahead of it.
            if was_ahead or self._head_start >= _LONGEST_HEAD_START_CYCLES:
                return 1e3 * float(self._start.elapsed_time(self._end))
            self._head_start *= 2

    def _flush(self) -> None:
        torch.sum(self._filler, 1, out=self._sums)


def _waits_for_gpu(call: Call) -> bool:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That the mode is a prototype.
        torch.cuda.set_sync_debug_mode("error")
        try:
            call()
        except RuntimeError:
            return True
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return False


def measure_ceilings(clock: HostClock, device: str) -> Ceilings:
    """Returns the speed of a large elementwise op and of large matmuls, in PyTorch."""
    count, side = (2**28, 8192) if device == "cuda" else (2**24, 512)
    one = torch.ones(1, device=device)
    overhead = clock.microseconds(lambda: [one.neg()])

    def seconds(call: Call) -> float:
        return 1e-6 * (min(clock.microseconds(call) for _ in range(2)) - overhead)

    def matmul_rate(dtype: str) -> float:
        x = torch.randn(side, side, dtype=getattr(torch, dtype), device=device)
        return 2 * side**3 / seconds(lambda: [x @ x.mT])

    source, target = torch.randn(2, count, device=device)
    bandwidth = 2 * source.nbytes / seconds(lambda: [torch.neg(source, out=target)])
    return Ceilings(bandwidth, {dtype: matmul_rate(dtype) for dtype in ("bfloat16", "float32")})
