"""Joins the profiles of programs that run one after another. Each becomes a run of segments."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

Json = dict[str, Any]

_REPEAT_NUMBER = re.compile(r"#\d+$")


def join_profiles(parts: Sequence[Json]) -> Json:
    """Returns one profile whose step is the sum of the parts' steps. It changes the parts."""
    _even_out_views(parts)
    nodes: list[Json] = []
    temporaries: list[Json] = []
    start_us = 0.0
    arena_bytes = 0
    for part in parts:
        first_node = len(nodes)
        first_segment = nodes[-1]["segment"] + 1 if nodes else 0
        for node in part["nodes"]:
            _move_node(node, first_node, first_segment, start_us)
        for temporary in part["memory"]["temporaries"]:
            temporary["first_node"] += first_node
            temporary["last_node"] += first_node
            temporary["offset_bytes"] += arena_bytes
        nodes += part["nodes"]
        temporaries += part["memory"]["temporaries"]
        start_us = max((node["typical"]["end_us"] for node in part["nodes"]), default=start_us)
        arena_bytes += part["memory"]["arena_bytes"]
    _number_repeats(nodes)

    views = {view: _sum([part["views"][view] for part in parts]) for view in parts[0]["views"]}
    ceilings = [part["ceilings"] for part in parts]
    notes = [note for part in parts for note in part["notes"]]
    if len(parts) > 1:
        notes.append(f"A step is the sum of {len(parts)} programs, without the time between them.")
    return {
        **{key: parts[0][key] for key in ("format", "version", "device", "device_name")},
        "steps": min(part["steps"] for part in parts),
        "step_us": views["as_run" if views["as_run"]["calls"] else "alone"]["median_us"],
        "views": views,
        "launch_gap_us": parts[0]["launch_gap_us"],
        "starts_measured": all(part["starts_measured"] for part in parts),
        "ceilings": {
            "bytes_per_second": ceilings[0]["bytes_per_second"],
            "flops_per_second": {
                key: rate for one in ceilings for key, rate in one["flops_per_second"].items()
            },
        },
        "notes": list(dict.fromkeys(notes)),
        "nodes": nodes,
        "memory": {
            "arena_bytes": arena_bytes,
            # Programs share weights and saved values, so a sum would count those many times.
            "external_bytes": max(part["memory"]["external_bytes"] for part in parts),
            "temporaries": temporaries,
        },
    }


def _even_out_views(parts: Sequence[Json]) -> None:
    """A program that was timed once has one view, and a sum needs the same ones of all."""
    for view in parts[0]["views"]:
        if all(part["views"][view]["calls"] for part in parts):
            continue
        other = "alone" if view == "as_run" else "as_run"
        for timed in (item for part in parts for item in (part, *part["nodes"])):
            timing = timed["views"][view]
            if not timed["views"][other]["calls"]:
                timed["views"][other] = timing
            timed["views"][view] = dict.fromkeys(timing, 0)
            timed["median_us"] = timed["views"][other]["median_us"]
        return


def _move_node(node: Json, first_node: int, first_segment: int, start_us: float) -> None:
    node["segment"] += first_segment
    node["predecessors"] = [index + first_node for index in node["predecessors"]]
    node["typical"] = {key: time + start_us for key, time in node["typical"].items()}
    if "forward" in node:
        node["forward"] += first_node


def _number_repeats(nodes: Sequence[Json]) -> None:
    counts: Counter[str] = Counter()
    for node in nodes:
        name = _REPEAT_NUMBER.sub("", node["name"])
        counts[name] += 1
        node["name"] = name if counts[name] == 1 else f"{name}#{counts[name]}"


def _sum(timings: Sequence[Json]) -> Json:
    total = {key: sum(timing[key] for timing in timings) for key in timings[0]}
    return total | {"calls": min(timing["calls"] for timing in timings)}
