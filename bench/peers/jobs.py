"""Runs benchmarks as processes with empty caches, which may prepare side by side.

A job prints its results as lines of JSON. Before it times a steady step it calls `wait_for_turn`,
which returns once every other job of its group is waiting or has ended.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

# The CUDA driver has a cache of its own, which would warm every start but the machine's first.
_CACHES = ("REPRISE_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")
_TAKES_TURNS = "REPRISE_BENCH_TAKES_TURNS"
_READY = "waiting for a turn\n"

Result = dict[str, Any]


def wait_for_turn() -> None:
    """Returns at once in a process that `run_jobs` did not start."""
    if os.environ.get(_TAKES_TURNS):
        print(f"\n{_READY}", end="", flush=True)
        if not sys.stdin.readline():
            sys.exit("the process that started this job has ended")


def run_jobs(
    jobs: Sequence[Sequence[str]], side_by_side: int = 1, patience: float | None = None
) -> Iterator[tuple[list[Result], str | None]]:
    """Takes each job's arguments to Python. Yields its results, and why it failed if it did.

    A job is ended if preparing, or its turn, takes more than `patience` seconds.
    """
    for first in range(0, len(jobs), side_by_side):
        group = jobs[first : first + side_by_side]
        with ExitStack() as stack:
            started = [_Job(arguments, len(group), patience, stack) for arguments in group]
            for job in started:
                job.wait_until_ready()
            for job in started:
                yield job.finish()


class _Job:
    def __init__(
        self, arguments: Sequence[str], sharers: int, patience: float | None, stack: ExitStack
    ) -> None:
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        settings = {name: os.path.join(folder, name) for name in _CACHES} | {_TAKES_TURNS: "1"}
        if sharers > 1:
            cores = len(os.sched_getaffinity(0))
            settings["TORCHINDUCTOR_COMPILE_THREADS"] = str(max(2, 2 * cores // sharers))
        self._errors = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-B", *arguments],
            env=os.environ | settings,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
        )
        stack.callback(self._process.wait)
        stack.callback(self._process.kill)
        self._patience = patience
        self._lines: list[str] = []
        self._is_late = False
        self._reader = self._read_on()

    def wait_until_ready(self) -> None:
        self._reader.join()

    def finish(self) -> tuple[list[Result], str | None]:
        if self._lines[-1:] == [_READY] and self._process.poll() is None:
            print(file=self._process.stdin, flush=True)
            self._read_on().join()
        results = [json.loads(line) for line in self._lines if line.startswith('{"')]
        if self._is_late:
            return results, f"it took over {self._patience:g} s"
        if status := self._process.wait():
            self._errors.seek(0)
            return results, f"it ended with status {status}:\n{self._errors.read()[-1500:]}"
        return results, None

    def _read_on(self) -> threading.Thread:
        """Returns a thread that ends when the job waits for its turn or has ended."""

        def give_up() -> None:
            self._is_late = True
            self._process.kill()

        def read() -> None:
            timer = threading.Timer(self._patience or threading.TIMEOUT_MAX, give_up)
            timer.start()
            for line in self._process.stdout or ():
                self._lines.append(line)
                if line == _READY:
                    break
            timer.cancel()

        thread = threading.Thread(target=read, daemon=True)
        thread.start()
        return thread
