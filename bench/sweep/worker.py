"""What each process of the pool does: it prepares and checks problems, and later times them."""

import gc
import time
from typing import Any

import torch
from checks import find_fault, widened
from clocks import GpuClock, HostClock, measure_ceilings
from floors import Ceilings
from operands import random_inputs
from problems import Operand, Problem
from sides import InReprise, in_pytorch

import reprise.torch

_ONE_ELEMENT = Operand("float32", (1,), (1,))
_LEAST_WORK = Problem("neg.default", {"self": _ONE_ELEMENT}, (_ONE_ELEMENT,))
# No kernel is shorter than this, though noise can leave less once the overhead is subtracted.
_LEAST_MICROSECONDS = 0.5
# The workers share the GPU's memory, so each gives back what it caches beyond this.
_CACHED_BYTES = 2**30


class Worker:
    """Keeps programs between `prepare` and `time`, but no operands."""

    def __init__(self, device: str) -> None:
        self._device = device
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high" if device == "cuda" else "highest")
        # Backward passes then run on this thread, which captures them.
        torch.autograd.set_multithreading_enabled(False)
        if device == "cuda":
            torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.
        self._clock = GpuClock() if device == "cuda" else HostClock()
        self._prepared: dict[str, InReprise] = {}
        self._overheads = (0.0, 0.0)
        self.prepare(_LEAST_WORK)
        # A program's destructor may wait for the GPU, which must not happen within a capture.
        gc.disable()
        gc.freeze()

    def describe_device(self) -> tuple[str, Ceilings]:
        """Needs the device to itself."""
        name = torch.cuda.get_device_name() if self._device == "cuda" else "CPU"
        ceilings = measure_ceilings(self._clock, self._device)
        self._trim_cache()
        return f"{name}, PyTorch {torch.__version__}", ceilings

    def prepare(self, problem: Problem) -> dict[str, Any]:
        """Compiles and tunes both sides and compares their results. Returns fields of its row."""
        gc.collect()
        self._trim_cache()
        try:
            return self._prepare(problem)
        finally:
            self._trim_cache()

    def start_turn(self) -> tuple[float, float]:
        """Measures what each side reads for next to no work. Needs the device to itself."""
        readings = sorted((self._readings(_LEAST_WORK) for _ in range(5)), key=sum)
        self._overheads = readings[len(readings) // 2]
        return self._overheads

    def time(self, problem: Problem) -> dict[str, Any]:
        """Returns fields of the problem's row, and forgets it. Needs the device to itself."""
        try:
            pairs = zip(self._readings(problem), self._overheads, strict=True)
        finally:
            del self._prepared[problem.key]
            gc.collect(0)
            self._trim_cache()
        ours, theirs = (round(max(a - b, _LEAST_MICROSECONDS), 2) for a, b in pairs)
        return {"reprise_us": ours, "pytorch_us": theirs}

    def check_health(self) -> None:
        """Raises after a CUDA fault or a broken capture, which spoil the process for good."""
        torch.rand(1, device=self._device).item()
        self._prepared[_LEAST_WORK.key].bind(random_inputs(_LEAST_WORK, self._device))()

    def _prepare(self, problem: Problem) -> dict[str, Any]:
        inputs = self._inputs(problem)
        expected = in_pytorch(problem, inputs, self._device)()
        began = time.perf_counter()
        compiled = InReprise(problem, inputs, self._device)
        with reprise.torch.coverage() as covered:
            found = compiled.first_call(inputs)
        seconds = time.perf_counter() - began

        def in_higher_precision() -> Any:
            try:
                return in_pytorch(problem, widened(inputs), self._device)()
            except RuntimeError:  # An argument names the dtype, or there is no memory for it.
                return expected

        fault = find_fault(problem, found, expected, in_higher_precision)
        self._prepared[problem.key] = compiled
        return {
            "wrong": fault,
            "fallbacks": sorted({f"{call.op}: {call.reason}" for call in covered.fallbacks}),
            "prepare_s": round(seconds, 2),
        }

    def _readings(self, problem: Problem) -> tuple[float, float]:
        inputs = self._inputs(problem)
        ours = self._prepared[problem.key].bind(inputs)
        ours()  # It builds a graph for these addresses.
        our_reading = self._clock.microseconds(ours)
        theirs = in_pytorch(problem, inputs, self._device)
        # The forward op ran outside any capture, and so left its dropout's seed on the host.
        if not (problem.gradient and problem.arguments.get("dropout_p")):
            theirs = self._clock.replayed(theirs)
        return our_reading, self._clock.microseconds(theirs)

    def _inputs(self, problem: Problem) -> list[torch.Tensor]:
        torch.manual_seed(int(problem.key, 16))
        return random_inputs(problem, self._device)

    def _trim_cache(self) -> None:
        if self._device == "cpu":
            return
        if torch.cuda.memory_reserved() - torch.cuda.memory_allocated() > _CACHED_BYTES:
            torch.cuda.empty_cache()
