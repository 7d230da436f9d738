"""Joins the profiles of stages, and the times of all that ran around them, into one of a step.

Whatever has the same name, phase and source line is one node. Its time is the sum of all its runs,
over the number of steps.
"""

import re
from collections.abc import Hashable, Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

Json = dict[str, Any]

_VIEWS = ("alone", "as_run")
_REPEAT_NUMBER = re.compile(r"#\d+$")
_FIGURES = re.compile(r"\d+( to \d+)?")


@dataclass(frozen=True, slots=True)
class Label:
    """The keys of a node that is not one of Reprise's."""

    name: str
    op: str
    phase: str
    source: str = ""
    slow_path: str = ""


class Spent(NamedTuple):
    """Microseconds in all runs together, and that sum of their p95 and of their spread."""

    total: float = 0.0
    p95: float = 0.0
    spread: float = 0.0

    def plus(self, other: "Spent") -> "Spent":
        return Spent(self.total + other.total, self.p95 + other.p95, self.spread + other.spread)

    def less(self, microseconds: float) -> "Spent":
        total, p95 = (max(time - microseconds, 0.0) for time in (self.total, self.p95))
        return Spent(total, p95, self.spread)

    def timing(self, calls: int, steps: int) -> Json:
        times = zip(("median_us", "p95_us", "spread_us"), self, strict=True)
        return {"calls": calls} | {key: time / steps for key, time in times}


_RowKey = tuple[str, str, str]


def _key_of(node: Json) -> _RowKey:
    return node["name"], node["phase"], node["source"]


@dataclass
class _Row:
    node: Json
    calls: int = 0
    flops: float = 0.0
    bytes: float = 0.0
    views: dict[str, Spent] = field(default_factory=lambda: dict.fromkeys(_VIEWS, Spent()))

    def as_node(self, description: Json, steps: int) -> Json:
        views = {view: spent.timing(self.calls, steps) for view, spent in self.views.items()}
        work = {"flops": self.flops / steps, "bytes": self.bytes / steps}
        return description | work | {"views": views, "median_us": views["alone"]["median_us"]}


@dataclass
class _Section:
    """One place in the step, and what follows it."""

    stage: Json | None = None
    """Of the plans that have a stage here, the one that took the most time. It gives the layout."""
    stage_us: float = -1.0
    rows: list[_RowKey] = field(default_factory=list)


class JoinedProfile:
    """Its size depends on the number of different nodes, and not on that of steps or plans."""

    def __init__(self) -> None:
        self._rows: dict[_RowKey, _Row] = {}
        self._order: list[Hashable] = []
        self._sections: dict[Hashable, _Section] = {}
        self._flop_ceilings: dict[str, float] = {}
        # By their words, since stages repeat a note with other figures. The longest stage's counts.
        self._notes: dict[str, tuple[float, str]] = {}

    def add_place(self, key: Hashable, after: Hashable | None) -> None:
        if key not in self._sections:
            self._sections[key] = _Section()
            self._order.insert(0 if after is None else self._order.index(after) + 1, key)

    def add(self, place: Hashable, label: Label, spent: Spent, calls: int) -> None:
        row = self._row(place, asdict(label))
        row.calls += calls
        row.views = {view: own.plus(spent) for view, own in row.views.items()}

    def add_stage(self, place: Hashable, stage: Json, runs: int, total_us: float | None) -> float:
        """Adds the nodes of a stage whose runs took `total_us`, and returns their part of that.

        Nodes that overlap add up to more, as do those that timing has slowed. They then share it.
        """
        timed = [view for view in _VIEWS if stage["views"][view]["calls"]]
        sums = {v: sum(node["views"][v]["median_us"] for node in stage["nodes"]) for v in timed}
        if total_us is None:
            total_us = runs * min(stage["views"][view]["median_us"] for view in timed)
        in_nodes: float = min(total_us, runs * sums[timed[0]])
        for node in stage["nodes"]:
            row = self._row(place, node)
            row.calls += runs
            row.flops += runs * node["flops"]
            row.bytes += runs * node["bytes"]
            for view, source in zip(_VIEWS, (timed[0], timed[-1]), strict=True):
                scale = in_nodes / sums[source] if sums[source] else 0.0
                timing = node["views"][source]
                times = (scale * timing[key] for key in ("median_us", "p95_us", "spread_us"))
                row.views[view] = row.views[view].plus(Spent(*times))

        section = self._sections[place]
        if in_nodes > section.stage_us:
            section.stage, section.stage_us = stage, in_nodes
        self._flop_ceilings |= stage["ceilings"]["flops_per_second"]
        for note in stage["notes"]:
            words = _FIGURES.sub("", note)
            self._notes[words] = max(self._notes.get(words, (0.0, "")), (in_nodes, note))
        return in_nodes

    @property
    def total_us(self) -> float:
        return self._whole().total

    def as_json(self, steps: int, device: str, notes: Iterable[str]) -> Json:
        """Returns the profile file of the mean step. `device` serves if no stage ran."""
        layout = _Layout(self._rows, steps)
        sections = [self._sections[key] for key in self._order]
        in_stages = {_key_of(n) for one in sections if one.stage for n in one.stage["nodes"]}
        for section in sections:
            if section.stage:
                layout.add_stage(section.stage)
            layout.add_in_a_row(key for key in section.rows if key not in in_stages)
        _number_repeats(layout.nodes)

        whole = self._whole()
        longest = max(sections, key=lambda section: section.stage_us).stage or {"device": device}
        ceilings = longest.get("ceilings", {}) | {"flops_per_second": self._flop_ceilings}
        return {
            "format": "reprise-profile",
            "version": 1,
            **{key: longest.get(key) for key in ("device", "device_name", "launch_gap_us")},
            "steps": steps,
            "step_us": whole.total / steps,
            "views": dict.fromkeys(_VIEWS, whole.timing(steps, steps)),
            "ceilings": ceilings,
            "notes": [*notes, *(note for _, note in self._notes.values())],
            "nodes": layout.nodes,
            "memory": layout.memory,
        }

    def _whole(self) -> Spent:
        whole = Spent()
        for row in self._rows.values():
            whole = whole.plus(row.views["alone"])
        return whole

    def _row(self, place: Hashable, node: Json) -> _Row:
        key = _key_of(node)
        if key not in self._rows:
            self._rows[key] = _Row(node)
            self._sections[place].rows.append(key)
        return self._rows[key]


class _Layout:
    """Puts each row into the step once, where it is first asked for."""

    def __init__(self, rows: dict[_RowKey, _Row], steps: int) -> None:
        self.nodes: list[Json] = []
        self.memory: Json = {"arena_bytes": 0, "external_bytes": 0, "temporaries": []}
        self._left = dict(rows)
        self._steps = steps
        self._end_us = 0.0

    def add_stage(self, stage: Json) -> None:
        """Its typical run is stretched to the time that its nodes have in a step."""
        first, segment = len(self.nodes), self._next_segment()
        places: dict[int, int] = {}
        for index, node in enumerate(stage["nodes"]):
            if row := self._left.pop(_key_of(node), None):
                places[index] = len(self.nodes)
                self.nodes.append(row.as_node(node, self._steps))
        nodes = self.nodes[first:]
        length_us = sum(node["median_us"] for node in nodes)
        typical_us = max((node["typical"]["end_us"] for node in nodes), default=0.0)
        scale = length_us / typical_us if typical_us else 0.0
        for node in nodes:
            node["segment"] += segment
            node["predecessors"] = [places[i] for i in node["predecessors"] if i in places]
            node["forward"] = places.get(node.get("forward", -1))
            node["typical"] = {k: self._end_us + scale * us for k, us in node["typical"].items()}
        self._end_us += length_us
        if nodes:
            self._add_memory(stage["memory"], places)

    def add_in_a_row(self, keys: Iterable[_RowKey]) -> None:
        first, segment = len(self.nodes), self._next_segment()
        for key in keys:
            row = self._left.pop(key)
            node = row.as_node(row.node, self._steps)
            start_us, self._end_us = self._end_us, self._end_us + node["median_us"]
            node |= {"segment": segment, "lane": 0, "forward": None}
            node["predecessors"] = [len(self.nodes) - 1] if len(self.nodes) > first else []
            node["typical"] = {"start_us": start_us, "end_us": self._end_us}
            self.nodes.append(node)

    def _next_segment(self) -> int:
        return int(self.nodes[-1]["segment"]) + 1 if self.nodes else 0

    def _add_memory(self, memory: Json, places: dict[int, int]) -> None:
        for one in memory["temporaries"]:
            if one["first_node"] in places and one["last_node"] in places:
                moved = {key: places[one[key]] for key in ("first_node", "last_node")}
                moved["offset_bytes"] = self.memory["arena_bytes"] + one["offset_bytes"]
                self.memory["temporaries"].append(one | moved)
        self.memory["arena_bytes"] += memory["arena_bytes"]
        # Stages share weights and saved values, so a sum would count those many times.
        self.memory["external_bytes"] = max(self.memory["external_bytes"], memory["external_bytes"])


def _number_repeats(nodes: Iterable[Json]) -> None:
    counts: dict[str, int] = {}
    for node in nodes:
        name = _REPEAT_NUMBER.sub("", node["name"])
        counts[name] = count = counts.get(name, 0) + 1
        node["name"] = name if count == 1 else f"{name}#{count}"
