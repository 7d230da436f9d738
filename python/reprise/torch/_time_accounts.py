"""Sums up what a profile has measured, without the cost of measuring it.

A block's time is a chain of *sites* and the *stretches* between them. A site is a stage, a call
that stays in PyTorch, or a moment such as the start of the optimizer's step. Every site and stretch
is timed each time. Only some are timed *in detail*, node by node or op by op, which makes them
longer. So the others say how long each is, and those say how its time divides.
"""

import json
import statistics
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

import reprise as rp
from reprise.torch._joined_profile import JoinedProfile, Label, Spent

# Medians and percentiles are those of so many of the latest readings.
_KEPT_READINGS = 64


@dataclass(frozen=True, eq=False)
class Site:
    """A place in one plan. When it is gone, so is the plan."""

    key: Hashable
    """The same for this place in the plans for other sizes."""
    gap: Label
    """For the time before it in which no op runs."""
    label: Label | None = None
    """For its own time, or for what the nodes of its stage leave of that. A moment has none."""
    stage: rp.Stage | None = None


class Readings:
    """Times in microseconds, in bounded memory."""

    def __init__(self) -> None:
        self.count = 0
        self.total = 0.0
        self._latest: deque[float] = deque(maxlen=_KEPT_READINGS)

    def add(self, microseconds: float) -> None:
        self.count += 1
        self.total += microseconds
        self._latest.append(microseconds)

    @property
    def median(self) -> float:
        return statistics.median(self._latest)

    def spent(self, total: float) -> Spent:
        """Returns a total time that varies as these readings do."""
        if self.count < 2 or not any(self._latest):
            return Spent(total, total, 0.0)
        cuts = statistics.quantiles(self._latest, n=20, method="inclusive")
        scale = total / statistics.fmean(self._latest)
        return Spent(total, max(cuts[18] * scale, total), max(cuts[14] - cuts[4], 0.0) * scale)


@dataclass(frozen=True)
class StretchReading:
    microseconds: float
    ops: Mapping[Label, tuple[int, float]] | None
    """The calls and the time of each eager op, if it was timed in detail."""
    overhead_us: float
    """An estimate of what it cost the host to see those ops."""
    follows_timed_stage: bool
    """On a GPU. That stage changes how far the host is ahead, and so the gaps after it."""

    @property
    def net_us(self) -> float:
        in_ops = sum(time for _, time in (self.ops or {}).values())
        return max(self.microseconds - self.overhead_us, in_ops)


@dataclass
class OpShares:
    """How the time between two places divides, over all sizes."""

    count: int = 0
    net_us: float = 0.0
    calls: Counter[Label] = field(default_factory=Counter)
    times: defaultdict[Label, Readings] = field(default_factory=lambda: defaultdict(Readings))

    def add(self, reading: StretchReading) -> None:
        if reading.ops is None:
            return
        self.count += 1
        self.net_us += reading.net_us
        for label, (calls, microseconds) in reading.ops.items():
            self.calls[label] += calls
            self.times[label].add(microseconds)


class Stretch:
    """All times from one site to one kind of next site."""

    def __init__(self, of_all_sizes: OpShares) -> None:
        self._clean = Readings()
        self._disturbed = Readings()
        self._disturbed_net_us = 0.0
        self._overhead_us = 0.0
        self._followed_timed_stage = False
        self._shares = OpShares()
        self._of_all_sizes = of_all_sizes

    def add(self, reading: StretchReading) -> None:
        self._shares.add(reading)
        self._of_all_sizes.add(reading)
        if not (reading.overhead_us or reading.follows_timed_stage):
            self._clean.add(reading.microseconds)
            return
        self._disturbed.add(reading.microseconds)
        self._disturbed_net_us += reading.net_us
        self._overhead_us += reading.overhead_us
        self._followed_timed_stage |= reading.follows_timed_stage

    def settle(self, profile: JoinedProfile, after: Hashable, gap: Label) -> None:
        count = self._clean.count + self._disturbed.count
        whole = (self._clean if self._clean.count else self._disturbed).spent(self._total_us())
        shares = self._shares if self._shares.count else self._of_all_sizes
        in_ops = sum(readings.total for readings in shares.times.values())
        scale = 0.0
        if in_ops > 0 and shares is self._shares:
            scale = min(count / shares.count, whole.total / in_ops)
        elif in_ops > 0:
            scale = whole.total / shares.net_us
        for label, readings in shares.times.items():
            calls = round(shares.calls[label] * count / shares.count)
            profile.add(after, label, readings.spent(readings.total * scale), calls)
        profile.add(after, gap, whole.less(in_ops * scale), count)

    def _total_us(self) -> float:
        clean, disturbed = self._clean, self._disturbed
        if not (clean.count and disturbed.count):
            return clean.total + self._disturbed_net_us
        # Shifted, and not left out: a loader that stalls now and then must count in full.
        shift = disturbed.median - clean.median
        if not self._followed_timed_stage:
            # More than that is a true difference between the steps.
            shift = min(max(shift, 0.0), 2 * self._overhead_us / disturbed.count)
        return clean.total + max(disturbed.total - shift * disturbed.count, 0.0)


class Account:
    """The time of one site, and of the stretches after it. It does not keep the site alive."""

    def __init__(self, site: Site) -> None:
        self.key = site.key
        self.profiler: rp.Profiler | None = None
        self.runs = 0
        self.lengths = Readings()
        """Of the runs that were not timed in detail."""
        self.stretches: dict[Label, Stretch] = {}
        self._label = site.label

    def settle(self, profile: JoinedProfile) -> None:
        """Adds all its time to `profile`. This waits for the device."""
        if self._label is not None and self.runs:
            self._settle_own(profile, self._label)
        for gap, stretch in self.stretches.items():
            stretch.settle(profile, self.key, gap)

    def _settle_own(self, profile: JoinedProfile, label: Label) -> None:
        lengths = self.lengths
        total_us = None
        if lengths.count:
            total_us = lengths.total + lengths.median * (self.runs - lengths.count)
        in_nodes = 0.0
        for report in self.profiler.reports() if self.profiler else ():
            in_nodes += profile.add_stage(self.key, json.loads(report.json()), self.runs, total_us)
        if total_us is not None and total_us > in_nodes * (1 + 1e-9):
            profile.add(self.key, label, lengths.spent(total_us).less(in_nodes), self.runs)
