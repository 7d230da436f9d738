"""Marks the time at each site that a profile's block passes, and reads the marks later.

The host does not wait for a GPU, unless it asks for a report or has dropped many plans.
"""

import contextlib
import copy
import weakref
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import torch

import reprise as rp
from reprise.torch._eager_ops import EagerOps, OpLog
from reprise.torch._joined_profile import JoinedProfile, Label
from reprise.torch._time_accounts import Account, OpShares, Site, Stretch, StretchReading
from reprise.torch._time_marks import HostClock, Mark, clock_of

_MOST_UNREAD_LEGS = 256
_KEPT_RUNS = 64
# No cycle of steps, as of two lengths in turn, falls in step with the golden ratio.
_SHARE_IN_DETAIL = (3 - 5**0.5) / 2

_REST = Label("host/rest of block", "host", "update")
_START = Site("start", _REST)


@dataclass(slots=True)
class _Leg:
    """One pass from a site to the next, and through that one."""

    after: Account
    log: OpLog
    start: Mark
    in_detail: bool
    follows_timed_stage: bool
    follows_backward: bool
    gap: Label = _REST
    end: Mark = None
    through: Account | None = None
    """The next site's, unless that was timed in detail."""
    past: Mark = None


class BlockTimer:
    """One thread at a time may use it."""

    def __init__(self, *, every: int, kernels: bool) -> None:
        self._every = every
        self._kernels = kernels
        on_gpu = torch.cuda.is_initialized()
        self.clock = (
            clock_of(torch.device("cuda", torch.cuda.current_device())) if on_gpu else HostClock()
        )
        self.ops = EagerOps(OpLog(self.clock))
        self.measured_us = 0.0
        """All the time that has been read, with the cost of timing."""
        self.has_seen_work = False
        self._op_costs_us = self.ops.measure_costs()
        self._settled = JoinedProfile()
        self._settled.add_place(_START.key, None)
        self._accounts = {weakref.ref(_START): Account(_START)}
        self._accounts_after_sweep = 0
        self._shares: defaultdict[tuple[Hashable, Label], OpShares] = defaultdict(OpShares)
        self._unread: deque[_Leg] = deque()
        self._last_stage_was_timed = False
        self._has_seen_graph = False
        self.ops.open()
        self._begin_leg(self._accounts[weakref.ref(_START)], self.clock.mark(), True, False)

    def is_in_detail(self, number: int) -> bool:
        """Takes the number of a step, or of a stage's run. The first two give the two views."""
        if number < 2:
            return True
        if self._every > 2:
            return number % self._every == 0
        return (number - 1) * _SHARE_IN_DETAIL % 1 < _SHARE_IN_DETAIL

    def enter_graph(self, device: torch.device, gap: Label) -> None:
        """Turns to the clock of its device. A GPU's also serves for work on the CPU."""
        if device != self.clock.device and (device.type == "cuda" or not self._has_seen_graph):
            self._cut(gap, device)
        self._has_seen_graph = self.has_seen_work = True
        self.clock.follow_stream()

    def pass_moment(self, site: Site, *, times_ops: bool) -> None:
        self.has_seen_work = True
        self.clock.follow_stream()
        account = self._account_of(site)
        leg = self._end_leg(site.gap)
        self.ops.switch(times_ops)
        self._begin_leg(account, leg.end, self.ops.is_timing, leg.follows_backward)
        self._catch_up()

    def begin_call(self, site: Site) -> None:
        """A call that raises never ends, and its time goes to the stretch after it."""
        account = self._account_of(site)
        leg = self._end_leg(site.gap)
        self._begin_leg(account, leg.end, leg.in_detail, site.gap.phase == "backward")

    def end_call(self) -> None:
        account = self._leg.after
        account.runs += 1
        ended = self._unread[-1]
        ended.through = account
        ended.past = self._leg.start = self.clock.mark()
        self._catch_up()

    def run_stage(self, site: Site, addresses: list[int]) -> None:
        assert site.stage is not None
        account = self._account_of(site)
        in_detail = self.is_in_detail(account.runs)
        leg = self._end_leg(site.gap)
        try:
            if account.profiler is None:
                account.profiler = rp.Profiler(
                    site.stage, warm_up=0, max_samples=_KEPT_RUNS, kernels=self._kernels
                )
            account.profiler.set_enabled(in_detail)
            site.stage.run(addresses)
            account.runs += 1
            leg.through = None if in_detail else account
        finally:
            leg.past = self.clock.mark()
            self._last_stage_was_timed = in_detail and self.clock.device.type == "cuda"
            self._begin_leg(account, leg.past, leg.in_detail, site.gap.phase == "backward")
        self._catch_up(now=in_detail)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """The time of the block does not count."""
        start = self.clock.mark()
        try:
            yield
        finally:
            self._leg.log.add_pause(start)

    def profile_so_far(self) -> JoinedProfile:
        """Waits for the device."""
        self._cut(_REST, self.clock.device)
        with self.paused():
            return self._settle_into(copy.deepcopy(self._settled))

    def finish(self) -> JoinedProfile:
        """Waits for the device, and lets go of the stages."""
        try:
            self._end_leg(_REST)
        finally:
            self.ops.close()
        try:
            return self._settle_into(self._settled)
        finally:
            for account in self._accounts.values():
                account.profiler = None

    def _account_of(self, site: Site) -> Account:
        account = self._accounts.get(reference := weakref.ref(site))
        if account is None:
            if len(self._accounts) > 2 * self._accounts_after_sweep + 16:
                self._settle_dropped_plans()
            account = self._accounts[reference] = Account(site)
            self._settled.add_place(site.key, self._leg.after.key)
        return account

    def _begin_leg(
        self, after: Account, start: Mark, in_detail: bool, follows_backward: bool
    ) -> None:
        self.ops.log = log = OpLog(self.clock)
        self._leg = _Leg(after, log, start, in_detail, self._last_stage_was_timed, follows_backward)

    def _end_leg(self, gap: Label) -> _Leg:
        leg = self._leg
        leg.gap = gap
        leg.end = leg.past = self.clock.mark()
        self._unread.append(leg)
        return leg

    def _cut(self, gap: Label, device: torch.device) -> None:
        leg = self._end_leg(gap)
        if device != self.clock.device:
            self.clock = clock_of(device)
        self._begin_leg(leg.after, self.clock.mark(), leg.in_detail, leg.follows_backward)

    def _catch_up(self, *, now: bool = False) -> None:
        """Reading is best done in a step that timing has disturbed anyway."""
        unread = self._unread
        if (now or len(unread) > _MOST_UNREAD_LEGS) and self._has_passed(unread[0]):
            with self.paused():
                while unread and self._has_passed(unread[0]):
                    self._read(unread.popleft())

    def _has_passed(self, leg: _Leg) -> bool:
        return leg.log.clock.has_passed(leg.past)

    def _read_all(self) -> None:
        while self._unread:
            self._read(self._unread.popleft())

    def _read(self, leg: _Leg) -> None:
        log = leg.log
        whole_us = log.clock.microseconds(leg.start, leg.end)
        site_us = 0.0 if leg.past is leg.end else log.clock.microseconds(leg.end, leg.past)
        self.measured_us += whole_us + site_us
        if leg.through is not None:
            leg.through.lengths.add(site_us)

        ops, paused_us = log.totals(
            after_backward=leg.follows_backward,
            before_update=leg.gap.phase == "update" and leg.gap != _REST,
        )
        self.has_seen_work |= bool(ops)
        timed_us, passed_us = self._op_costs_us
        reading = StretchReading(
            max(whole_us - paused_us, 0.0),
            ops if leg.in_detail else None,
            log.timed_count * timed_us + log.passed_count * passed_us,
            leg.follows_timed_stage,
        )
        stretches = leg.after.stretches
        if leg.gap not in stretches:
            stretches[leg.gap] = Stretch(self._shares[leg.after.key, leg.gap])
        stretches[leg.gap].add(reading)

    def _settle_into(self, profile: JoinedProfile) -> JoinedProfile:
        self._read_all()
        for account in self._accounts.values():
            account.settle(profile)
        return profile

    def _settle_dropped_plans(self) -> None:
        dropped = [
            reference
            for reference, account in self._accounts.items()
            if reference() is None and account is not self._leg.after
        ]
        if dropped:
            with self.paused():
                self._read_all()
                for reference in dropped:
                    self._accounts.pop(reference).settle(self._settled)
        self._accounts_after_sweep = len(self._accounts)
