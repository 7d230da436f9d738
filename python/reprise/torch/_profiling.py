"""Times the nodes of all compiled graphs that run inside a block."""

import contextlib
import json
import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import reprise as rp
from reprise.torch._coverage import Coverage, coverage
from reprise.torch._joined_profile import join_profiles


class ProfileSession:
    """What `profile` gives. It can be read inside its block and after it."""

    def __init__(self, covered: Coverage, *, every: int, kernels: bool) -> None:
        self.coverage = covered
        """Which ops ran in Reprise. Only those are timed."""
        self._every = every
        self._kernels = kernels
        # In the order of their first runs.
        self._profilers: dict[rp.Stage, rp.Profiler] = {}
        self._finished: list[rp.Profile] = []

    def report(self) -> rp.Profile:
        """Returns one profile of all stages, forward and backward, as if each ran once a step."""
        parts = self._parts()
        if not parts:
            raise rp.InvalidState(
                'nothing was timed: call a model from torch.compile(backend="reprise") in the block'
            )
        joined = join_profiles([json.loads(part.json()) for part in parts])
        if ops := Counter(fallback.op for fallback in self.coverage.fallbacks):
            listing = ", ".join(f"{op} ({count})" for op, count in ops.items())
            joined["notes"].append(f"These calls ran in PyTorch and are not timed: {listing}.")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "profile.json")
            path.write_text(json.dumps(joined))
            return rp.Profile.load(path)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the profile file, which the `reprise` command reads."""
        self.report().save(path)

    def __str__(self) -> str:
        return self.report().table()

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()

    def _watch(self, stage: rp.Stage) -> None:
        if stage not in self._profilers:
            # The user warms up outside the block, which may hold a single step.
            self._profilers[stage] = rp.Profiler(
                stage, every=self._every, warm_up=0, kernels=self._kernels
            )

    def _parts(self) -> list[rp.Profile]:
        running = [profiler.reports()[:1] for profiler in self._profilers.values()]
        return self._finished + [report for reports in running for report in reports]

    def _finish(self) -> None:
        try:
            self._finished = self._parts()
        finally:
            self._profilers.clear()


# At most one. Not of one thread, as PyTorch has threads of its own for the backward pass.
_open: list[ProfileSession] = []


@contextlib.contextmanager
def profile(*, every: int = 1, kernels: bool = False) -> Iterator[ProfileSession]:
    """Times the compiled graphs that run inside the block, with the options of a `Profiler`."""
    if _open:
        raise rp.InvalidState("reprise.torch.profile() is open already, and blocks do not nest")
    with coverage() as covered:
        session = ProfileSession(covered, every=every, kernels=kernels)
        _open.append(session)
        try:
            yield session
        finally:
            _open.clear()
            session._finish()


def note_run(stage: rp.Stage) -> None:
    """Has the open block, if there is one, time a stage that is about to run."""
    for session in _open:
        session._watch(stage)
