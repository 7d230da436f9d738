#!/usr/bin/env python3
"""Prints the tables of the sweep's result files. A later file's row replaces an earlier one's."""

import argparse
import json
import re
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

# The goals hold for problems that take Reprise this long or longer.
LONG_MICROSECONDS = 20
MOST_OVER_PYTORCH = 1.25
MOST_OVER_FLOOR = 2


@dataclass(frozen=True)
class Row:
    """What became of one problem. A row with an error has no times."""

    key: str
    kind: str
    problem: str
    calls: dict[str, int]
    floor_us: float
    is_bandwidth_bound: bool
    reprise_us: float = 0
    pytorch_us: float = 0
    prepare_s: float = 0
    """How long Reprise took to trace, plan, compile and tune."""
    fallbacks: list[str] = field(default_factory=list)
    wrong: str | None = None
    error: str | None = None

    @property
    def fault(self) -> str | None:
        return self.error or self.wrong

    @property
    def is_long(self) -> bool:
        return self.reprise_us >= LONG_MICROSECONDS

    @property
    def is_held_to_floor(self) -> bool:
        return self.is_long and self.is_bandwidth_bound

    @property
    def misses_pytorch(self) -> bool:
        return self.is_long and self.reprise_us > MOST_OVER_PYTORCH * self.pytorch_us

    @property
    def misses_floor(self) -> bool:
        return self.is_held_to_floor and self.reprise_us > MOST_OVER_FLOOR * self.floor_us

    @property
    def is_miss(self) -> bool:
        return bool(self.fault or self.fallbacks) or self.misses_pytorch or self.misses_floor

    @property
    def lost_us(self) -> float:
        """Over one step of every model: the time beyond PyTorch's, or beyond twice the floor."""
        target = self.pytorch_us
        if self.is_held_to_floor:
            target = min(target, MOST_OVER_FLOOR * self.floor_us)
        return sum(self.calls.values()) * max(0, self.reprise_us - target)


def read_rows(paths: Iterable[Path]) -> list[Row]:
    """Passes over the lines about the device, and one that a killed run has left unfinished."""
    lines = (line for path in paths for line in path.read_text().split("\n")[:-1])
    rows = (Row(**fields) for fields in map(json.loads, lines) if "key" in fields)
    return list({row.key: row for row in rows}.values())


def ranked(rows: Iterable[Row]) -> list[Row]:
    """Returns the timed rows, those that lose most first."""
    return sorted((row for row in rows if not row.error), key=lambda row: -row.lost_us)


def goals(rows: Sequence[Row]) -> str:
    long = [row for row in rows if row.is_long]
    bound = [row for row in rows if row.is_held_to_floor]
    near = sum(not row.misses_floor for row in bound)
    return (
        f"Problems: {len(rows)}. Wrong: {sum(bool(row.wrong) for row in rows)}. "
        f"Failed: {sum(bool(row.error) for row in rows)}. "
        f"With calls left in PyTorch: {sum(bool(row.fallbacks) for row in rows)}.\n"
        f"Of {len(long)} that take {LONG_MICROSECONDS} µs or more, "
        f"{sum(row.misses_pytorch for row in long)} are over {MOST_OVER_PYTORCH} times PyTorch.\n"
        f"Of the {len(bound)} bandwidth-bound ones among them, {near} "
        f"({near / max(len(bound), 1):.1%}) are within {MOST_OVER_FLOOR} times their floor."
    )


def _table(headings: str, lines: Iterable[Sequence[object]]) -> str:
    names = headings.split(",")
    cells = (names, ["---"] * len(names), *lines)
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in cells)


def _problem_table(rows: Iterable[Row]) -> str:
    return _table(
        "Lost µs,Calls,Reprise µs,PyTorch µs,Floor µs,Key,Model,Problem",
        (
            (
                f"{row.lost_us:.0f}",
                sum(row.calls.values()),
                *(f"{value:.1f}" for value in (row.reprise_us, row.pytorch_us, row.floor_us)),
                row.key,
                next(iter(row.calls)),
                f"{row.kind} {row.problem}" + (" (in PyTorch)" if row.fallbacks else ""),
            )
            for row in rows
        ),
    )


def _kind_table(rows: Iterable[Row], most: int) -> str:
    kinds: dict[str, list[Row]] = {}
    for row in rows:
        if row.is_long:
            kinds.setdefault(row.kind, []).append(row)
    groups = sorted(kinds.values(), key=lambda group: -sum(row.lost_us for row in group))
    return _table(
        "Kind,Long,Lost µs,Over PyTorch,Over floor,Mean / PyTorch,Worst,Mean / floor,Prepare s",
        map(_kind_cells, groups[:most]),
    )


def _kind_cells(rows: Sequence[Row]) -> Sequence[object]:
    ratios = [row.reprise_us / row.pytorch_us for row in rows]
    return (
        rows[0].kind,
        len(rows),
        f"{sum(row.lost_us for row in rows):.0f}",
        sum(row.misses_pytorch for row in rows),
        sum(row.misses_floor for row in rows),
        f"{statistics.geometric_mean(ratios):.2f}",
        f"{max(ratios):.1f}",
        f"{statistics.geometric_mean(row.reprise_us / row.floor_us for row in rows):.1f}",
        f"{statistics.mean(row.prepare_s for row in rows):.1f}",
    )


def render(rows: Sequence[Row], most: int) -> str:
    """Returns Markdown: `most` rows of each table, and then the goals' figures."""
    timed = ranked(rows)
    parts = [_problem_table(timed[:most]), _kind_table(timed, most)]
    if faults := [row for row in rows if row.fault]:
        lines = ((row.key, f"{row.kind} {row.problem}", row.fault) for row in faults[:most])
        parts.append(_table("Key,Problem,Fault", lines))
    return "\n\n".join([*parts, goals(rows)])


def main() -> None:
    """Runs the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--ops", type=re.compile, default="", help="a regex for a row's problem")
    parser.add_argument("--missed", action="store_true", help="only the rows that miss a goal")
    parser.add_argument("--top", type=int, default=30, help="rows of each table (%(default)s)")
    options = parser.parse_args()
    rows = [
        row
        for row in read_rows(options.files)
        if options.ops.search(f"{row.kind} {row.problem} {row.key}")
        and (row.is_miss or not options.missed)
    ]
    print(render(rows, options.top))


if __name__ == "__main__":
    main()
