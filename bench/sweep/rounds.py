"""Runs problems in rounds: all workers prepare side by side, and then each times its own alone."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from typing import Any

from problems import Problem
from processes import Remote, Reply, close_all

Fields = dict[str, Any]

_START_PATIENCE = 180.0
_ROUND_SECONDS = 12.0
# A problem that is still being prepared this long after the run's end is given up.
_GRACE_SECONDS = 10.0


class PoolError(Exception):
    """No problem can be run."""


@dataclass(eq=False)
class _Seat:
    remote: Remote
    is_starting: bool = True
    preparing: Problem | None = None
    prepared: list[tuple[Problem, Fields]] = field(default_factory=list)


class Pool:
    """Workers with the methods of `worker.Worker`. One that dies is replaced."""

    def __init__(self, make: Callable[[], Any], count: int, patience: float) -> None:
        """`patience` is the seconds that a problem may take."""
        self._make = make
        self._patience = patience
        self._seats = [_Seat(Remote(make)) for _ in range(count)]
        self._queue: deque[Problem] = deque()
        self._retried: set[str] = set()
        self.overheads: tuple[float, float] | None = None
        """What the latest turn subtracted from Reprise's readings and from PyTorch's."""

    def close(self) -> None:
        close_all([seat.remote for seat in self._seats])

    def describe_device(self) -> Any:
        """Waits for the workers to start, and has one measure the device."""
        for seat in list(self._seats):
            self._finish_start(seat)
        reply = self._call(self._seats[0], "describe_device")
        if reply.error:
            raise PoolError(f"the device cannot be measured: {reply.error}")
        return reply.value

    def run(self, problems: Iterable[Problem], end: float) -> Iterator[tuple[Problem, Fields]]:
        """Yields the problems as they finish. It starts none after `end`, of `time.monotonic`."""
        self._queue.extend(problems)
        timing_seconds = 0.0
        while self._queue and (now := time.monotonic()) < end - timing_seconds:
            yield from self._prepare(min(now + _ROUND_SECONDS, end - timing_seconds), end)
            began = time.monotonic()
            for seat in list(self._seats):
                yield from self._time(seat)
            timing_seconds = time.monotonic() - began

    def _prepare(self, until: float, end: float) -> Iterator[tuple[Problem, Fields]]:
        while True:
            is_open = time.monotonic() < until
            for seat in self._seats:
                if is_open and self._queue and not seat.is_starting and seat.preparing is None:
                    seat.preparing = self._queue.popleft()
                    seat.remote.ask("prepare", seat.preparing)
            if not any(seat.preparing for seat in self._seats) and not (is_open and self._queue):
                return
            busy = [seat for seat in self._seats if seat.preparing or seat.is_starting]
            ready = wait([seat.remote.connection for seat in busy], timeout=0.5)
            for seat in busy:
                asked_at = seat.remote.asked_at
                patience = min(self._patience, end + _GRACE_SECONDS - asked_at)
                if seat.remote.connection in ready or time.monotonic() > asked_at + patience:
                    yield from self._receive(seat, patience)

    def _receive(self, seat: _Seat, patience: float) -> Iterator[tuple[Problem, Fields]]:
        problem, seat.preparing = seat.preparing, None
        if problem is None:
            self._finish_start(seat)
            return
        reply = seat.remote.reply(patience)
        if reply.error is None:
            seat.prepared.append((problem, reply.value))
        elif "out of memory" in reply.error.lower() and problem.key not in self._retried:
            self._retried.add(problem.key)  # The others may have held the memory.
            self._queue.insert(min(4 * len(self._seats), len(self._queue)), problem)
        else:
            yield problem, {"error": reply.error}
        if reply.is_fatal:
            self._replace(seat)

    def _time(self, seat: _Seat) -> Iterator[tuple[Problem, Fields]]:
        if not seat.prepared:
            return
        reply = self._call(seat, "start_turn")
        if reply.error:
            yield from ((each, {"error": reply.error}) for each, _ in seat.prepared)
            seat.prepared.clear()
        else:
            self.overheads = reply.value
        while seat.prepared and not reply.is_fatal:
            problem, fields = seat.prepared.pop(0)
            reply = self._call(seat, "time", problem)
            yield problem, fields | (reply.value or {"error": reply.error})
        if reply.is_fatal:
            self._replace(seat)

    def _call(self, seat: _Seat, method: str, *args: Any) -> Reply:
        seat.remote.ask(method, *args)
        return seat.remote.reply(self._patience)

    def _finish_start(self, seat: _Seat) -> None:
        seat.is_starting = False
        if error := seat.remote.reply(_START_PATIENCE).error:
            self._seats.remove(seat)
            if not self._seats:
                raise PoolError(f"no worker starts: {error}")

    def _replace(self, seat: _Seat) -> None:
        self._queue.extendleft(problem for problem, _ in seat.prepared)
        self._seats[self._seats.index(seat)] = _Seat(Remote(self._make))
