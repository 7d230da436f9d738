"""Times the ops that PyTorch runs outside compiled graphs, through a dispatch mode."""

import inspect
import statistics
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from reprise.torch import _private
from reprise.torch._joined_profile import Label
from reprise.torch._time_marks import Clock, Mark

_NOT_THE_USERS = (f"{Path(torch.__file__).parent}/", f"{Path(__file__).parent.parent}/")
_NOT_WORK = frozenset({"prim", "profiler"})
# Marks are read once there are so many. A GPU is seldom behind by half of them.
_MOST_UNREAD_OPS = 2048

# An op, the name of autograd's node that called it, and the file and line of the user's caller.
_Call = tuple[Any, str | None, str, int]


class OpLog:
    """The eager ops of one stretch of time, and the pauses for the profile's own work."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.timed_count = 0
        self.passed_count = 0
        """Of the ops that went through the mode and were not timed."""
        self._unread: list[tuple[_Call | None, Mark, Mark]] = []
        self._totals: dict[_Call | None, tuple[int, float]] = {}

    def add(self, call: _Call, start: Mark) -> None:
        end = self.clock.mark()
        self._unread.append((call, start, end))
        self.timed_count += 1
        if len(self._unread) >= _MOST_UNREAD_OPS:
            self._read(_MOST_UNREAD_OPS // 2)
            self.add_pause(end)

    def add_pause(self, start: Mark) -> None:
        self._unread.append((None, start, self.clock.mark()))

    def totals(
        self, *, after_backward: bool, before_update: bool
    ) -> tuple[dict[Label, tuple[int, float]], float]:
        """Returns the calls and microseconds of each op, and the length of the pauses."""
        self._read(len(self._unread))
        _, paused_us = self._totals.pop(None, (0, 0.0))
        ops: dict[Label, tuple[int, float]] = {}
        for call, (count, microseconds) in self._totals.items():
            assert call is not None
            after_backward |= call[1] is not None
            label = _label_of(call, "update" if after_backward and before_update else "forward")
            earlier_count, earlier_us = ops.get(label, (0, 0.0))
            ops[label] = (earlier_count + count, earlier_us + microseconds)
        return ops, paused_us

    def _read(self, count: int) -> None:
        batch = self._unread[:count]
        del self._unread[:count]
        for call, start, end in batch:
            calls, microseconds = self._totals.get(call, (0, 0.0))
            self._totals[call] = (calls + 1, microseconds + self.clock.microseconds(start, end))


def _label_of(call: _Call, phase: str) -> Label:
    op, node, file, line = call
    schema = _private.schema_of(op)
    name = str(schema.name if schema else op.__name__)
    source = f"{Path(file).name}:{line}" if file else ""
    if node is None:
        return Label(f"eager/{name}", name, phase, source)
    return Label(f"eager/{node.rpartition('::')[2]}/{name}", name, "backward", source)


def _describe(op: Any) -> _Call:
    if node := _private.running_autograd_node():
        # A GPU's backward pass has a thread of its own, and so no line.
        return op, node.name(), "", 0
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame = frame.f_back
    return (op, None, frame.f_code.co_filename, frame.f_lineno) if frame else (op, None, "", 0)


class EagerOps(_private.TorchDispatchMode):  # type: ignore[valid-type, misc]
    """A mode that is on PyTorch's stack only while it is needed, as it slows every op.

    The stack belongs to the thread that makes this. Autograd's threads get a copy of it.
    """

    supports_higher_order_operators = True

    def __init__(self, log: OpLog) -> None:
        super().__init__()
        self.log = log
        self.is_timing = False
        self._thread = threading.get_ident()
        self._in_inference = torch.is_inference_mode_enabled()
        self._depth = _private.count_dispatch_modes()
        self._is_pushed = False

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise Dynamo would run the user's code eagerly."""
        return True

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        log, kwargs = self.log, kwargs or {}
        if (
            not self.is_timing
            or getattr(func, "is_view", False)
            or func.namespace in _NOT_WORK
            or _private.is_faking(types)
        ):
            log.passed_count += 1
            return func(*args, **kwargs)
        call = _describe(func)
        start = log.clock.mark()
        result = func(*args, **kwargs)
        log.add(call, start)
        return result

    def switch(self, on: bool) -> None:
        """Starts or stops timing. `is_timing` says whether it could."""
        if on != self._is_pushed and self._may_change_stack():
            self._set_pushed(on)
        self.is_timing = on and self._is_pushed

    def open(self) -> None:
        self._set_pushed(True)
        self.is_timing = True

    def close(self) -> None:
        self.is_timing = False
        if self._is_on_top():
            self._set_pushed(False)

    def run_unseen(self, function: Callable[..., Any], *args: Any) -> Any:
        """Calls a function, on any thread, and times none of its ops."""
        was_timing, self.is_timing = self.is_timing, False
        if is_on_top := self._is_on_top():
            _private.pop_dispatch_mode()
        try:
            return function(*args)
        finally:
            if is_on_top:
                _private.push_dispatch_mode(self)
            self.is_timing = was_timing

    def measure_costs(self) -> tuple[float, float]:
        """Returns the microseconds that it adds to an op which it times, and to one that passes."""
        x = torch.ones(1, device="cpu")
        before = [_time_of(x.neg), _time_of(x.detach)]
        log, self.log = self.log, OpLog(self.log.clock)
        self.open()
        try:
            return max(_time_of(x.neg) - before[0], 1.0), max(_time_of(x.detach) - before[1], 1.0)
        finally:
            self.close()
            self.log = log

    def _set_pushed(self, pushed: bool) -> None:
        if pushed:
            _private.push_dispatch_mode(self)
        else:
            _private.pop_dispatch_mode()
        self._is_pushed = pushed

    def _is_on_top(self) -> bool:
        count = _private.count_dispatch_modes()
        return count > 0 and _private.dispatch_mode_at(count - 1) is self

    def _may_change_stack(self) -> bool:
        """Each of these scopes restores the dispatcher's state at its end, but not the stack."""
        return (
            threading.get_ident() == self._thread
            and _private.count_dispatch_modes() == self._depth + self._is_pushed
            and self._is_on_top() == self._is_pushed
            and torch.is_inference_mode_enabled() == self._in_inference
            and _private.running_autograd_node() is None
            and not _private.is_within_compiled_call()
        )


def _time_of(op: Callable[[], object]) -> float:
    times = []
    for _ in range(15):
        start = time.perf_counter()
        op()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6
