"""Profiles whole steps: compiled graphs, the ops and the optimizer around them, and the gaps."""

import contextlib
import functools
import json
import os
import tempfile
import threading
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

import reprise as rp
from reprise.torch import _private
from reprise.torch._block_timer import BlockTimer
from reprise.torch._coverage import Coverage, coverage
from reprise.torch._joined_profile import JoinedProfile, Label
from reprise.torch._step_count import StepCount
from reprise.torch._time_accounts import Site

_BEFORE_OPTIMIZER = Label("host/before optimizer", "host", "update")
_RECORDED_CALL = Site("recorded call", Label("host/between calls", "host", "forward"))
_END_OF_STEP = Site("end of step", Label("host/end of step", "host", "update"))


class MarkedGraph(NamedTuple):
    """A graph's function that tells the open block of each call and stage."""

    function: Callable[..., Any]
    key: Hashable
    device: torch.device
    gap: Label


class _Block:
    """An open profile. Threads take turns with it, and one that finds it busy goes unnoticed."""

    def __init__(self, *, every: int, kernels: bool) -> None:
        self.steps = StepCount()
        self.turn = threading.RLock()
        self.is_busy = False
        self._is_updating = False
        self._optimizer_sites: dict[tuple[str, str, Label], Site] = {}
        self.timer = BlockTimer(every=every, kernels=kernels)

    def take_turn(self) -> bool:
        """Returns whether to note what comes next. If so, `end_turn` must follow."""
        if _private.is_faking() or not self.turn.acquire(blocking=False):
            return False
        if self.is_busy:
            self.turn.release()
            return False
        self.is_busy = True
        return True

    def end_turn(self) -> None:
        self.is_busy = False
        self.turn.release()

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def note(self, event: Callable[..., Site], *args: Any) -> bool:
        """`event` updates the state, and returns the site that the block passes."""
        if not self.take_turn():
            return False
        try:
            site = event(*args)
            in_detail = not self._is_updating and self.timer.is_in_detail(self.steps.ended)
            self.timer.pass_moment(site, times_ops=in_detail)
        finally:
            self.end_turn()
        return True

    def recorded_call(self) -> Site:
        self.steps.recorded_calls += 1
        return _RECORDED_CALL

    def end_of_step(self) -> Site:
        self.steps.marked += 1
        return _END_OF_STEP

    def before_optimizer(self, optimizer: object, args: Any, kwargs: Any) -> tuple[Any, Any] | None:
        if torch.compiler.is_compiling():
            return None
        if not self.note(self._turn_to, optimizer, "start", True):
            return None
        # A closure holds the forward and the backward pass, as in Lightning.
        if callable(kwargs.get("closure")):
            return args, kwargs | {"closure": self._outside(optimizer, kwargs["closure"])}
        if len(args) > 1 and callable(args[1]):
            return (args[0], self._outside(optimizer, args[1]), *args[2:]), kwargs
        return None

    def after_optimizer(self, optimizer: object, args: Any, kwargs: Any) -> None:
        if not torch.compiler.is_compiling():
            self.note(self._end_update, optimizer)

    def _outside(self, optimizer: object, closure: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(closure)
        def call(*args: Any, **kwargs: Any) -> Any:
            self.note(self._turn_to, optimizer, "closure", False)
            loss = closure(*args, **kwargs)
            self.note(self._turn_to, optimizer, "after closure", True)
            return loss

        return call

    def _end_update(self, optimizer: object) -> Site:
        # A step that calls its base class's has the hooks run twice.
        if self._is_updating:
            self.steps.note_optimizer_step(optimizer)
        return self._turn_to(optimizer, "end", False)

    def _turn_to(self, optimizer: object, moment: str, is_updating: bool) -> Site:
        """The optimizer is one node, which takes the place of a gap."""
        name = type(optimizer).__name__
        is_its_time = self._is_updating or not is_updating
        gap = (
            Label(f"optimizer/{name}", "optimizer", "update") if is_its_time else _BEFORE_OPTIMIZER
        )
        self._is_updating = is_updating
        key = (name, moment, gap)
        return self._optimizer_sites.setdefault(key, Site(key, gap))


class ProfileSession:
    """What `profile` gives. It can be read inside its block and after it."""

    def __init__(self, covered: Coverage, block: _Block) -> None:
        self.coverage = covered
        """Which ops of the compiled graphs ran in Reprise."""
        self._block: _Block | None = block
        self._file: bytes | None = None

    def step(self) -> None:
        """Ends a step, in a loop whose steps the profile would otherwise count wrongly."""
        if self._block is None:
            raise rp.InvalidState("step() was called after the end of the profile's block")
        self._block.note(self._block.end_of_step)

    def report(self) -> rp.Profile:
        """Returns the profile of the mean step. Its nodes add up to that step's wall time."""
        if block := self._block:
            with block.turn:
                self._file = _file_of(block, block.timer.profile_so_far())
        if self._file is None:
            raise rp.InvalidState("nothing was timed: run at least one step in the block")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "profile.json")
            path.write_bytes(self._file)
            return rp.Profile.load(path)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the profile file, which the `reprise` command reads."""
        self.report().save(path)

    def __str__(self) -> str:
        return self.report().table()

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()

    def _finish(self) -> None:
        block, self._block = self._block, None
        assert block is not None
        with block.turn:
            block.is_busy = True
            open_blocks.clear()
            self._file = _file_of(block, block.timer.finish())


def _file_of(block: _Block, profile: JoinedProfile) -> bytes | None:
    if not block.timer.has_seen_work:
        return None
    steps, meaning = block.steps.result()
    notes = [
        f"A step {meaning}, and the block had {steps}. Each time is a mean: all that the node "
        "took in the block, over the number of steps."
    ]
    if block.timer.measured_us > 1.05 * profile.total_us:
        notes.append(
            "With the cost of timing and of setting it up, which is left out, a step took "
            f"{block.timer.measured_us / steps:.0f} us."
        )
    file = profile.as_json(steps, str(block.timer.clock.device), notes)
    # A file's name may hold bytes that are not UTF-8.
    return json.dumps(file, ensure_ascii=False).encode(errors="replace")


# At most one. Not of one thread, as PyTorch has threads of its own for the backward pass.
open_blocks: list[_Block] = []


def _leave_to_parent() -> None:
    """A loader's worker inherits the dispatch mode, and cannot set a mark on its parent's GPU."""
    for block in open_blocks:
        block.is_busy = True
        block.timer.ops.close()


os.register_at_fork(after_in_child=_leave_to_parent)


@contextlib.contextmanager
def profile(*, every: int = 1, kernels: bool = False) -> Iterator[ProfileSession]:
    """Times all that runs inside the block.

    After the first two steps, at most one in `every` is timed node by node. With `kernels`, CUPTI
    also names the kernels of Reprise's nodes.
    """
    if open_blocks:
        raise rp.InvalidState("reprise.torch.profile() is open already, and blocks do not nest")
    if every < 1:
        raise rp.InvalidArgument(f"reprise.torch.profile: every is {every}, and must be at least 1")
    with coverage() as covered:
        block = _Block(every=every, kernels=kernels)
        session = ProfileSession(covered, block)
        open_blocks.append(block)
        try:
            with (
                register_optimizer_step_pre_hook(block.before_optimizer),
                register_optimizer_step_post_hook(block.after_optimizer),
            ):
                yield session
        finally:
            session._finish()


def note_step() -> None:
    """Tells the open block, if there is one, that a call of a recorded function starts."""
    for block in open_blocks:
        block.note(block.recorded_call)


def run_graph(
    plain: Callable[..., Any], marked: Callable[[BlockTimer], MarkedGraph], *args: Any
) -> Any:
    """Runs one of the two forms of a graph. One inside another's call is a part of that call."""
    block = next(iter(open_blocks), None)
    if block is None or not block.take_turn():
        return plain(*args)
    try:
        graph = marked(block.timer)
        block.steps.note_graph(graph.key, is_backward=graph.gap.phase == "backward")
        block.timer.enter_graph(graph.device, graph.gap)
        return block.timer.ops.run_unseen(graph.function, *args)
    finally:
        block.end_turn()
