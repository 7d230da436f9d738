#!/usr/bin/env python3
"""Prints a Markdown table of Reprise beside its peers, from the JSON lines of scripts/benchmark.

Each figure is the median of the lines that give it. The best peer is the one with the shortest
step, and the speed-up is its step time over Reprise's. Reprise's memory is all that it holds, and
the peers' is the least that any of them has in use at its peak. Reprise's lines say "cache": "cold"
or "warm": a cold one counts only for the cold first step, and one that says neither counts for no
first step. A start is the time to the end of the first step. Lines of other benchmarks are passed
over.

A line that gives memory is a GPU's, and any other is the CPU's. Given both, each gets a table.
"""

import argparse
import json
import statistics
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

REPRISE = "reprise"
MEMORY_FIGURES = ("peak_allocated_mib", "peak_reserved_mib")
FIGURES = ("step_ms", "first_step_s", *MEMORY_FIGURES)
ABSENT = "-"
TEXT_COLUMNS = ("Workload", "Best peer")
MEMORY_COLUMNS = ("Held MiB", "Least peer MiB")


class InputError(Exception):
    """The input cannot be made into a table."""


@dataclass(frozen=True)
class Run:
    """What one process measured."""

    workload: str
    peer: str
    cache: str | None
    figures: dict[str, float]

    @property
    def device(self) -> str:
        """Where it ran. No benchmark measures memory on the CPU, and all do on a GPU."""
        return "GPU" if any(key in self.figures for key in MEMORY_FIGURES) else "CPU"


def parse(line: bytes) -> Run | None:
    """Returns the run that a line tells of, or None if it is another benchmark's."""
    try:
        fields = json.loads(line.decode(), parse_int=float)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise InputError(f"not a JSON object: {line.decode(errors='replace').strip()[:60]!r}")
    if "peer" not in fields:
        return None
    for key in ("workload", "peer"):
        if not isinstance(fields.get(key), str) or not fields[key].isprintable():
            raise InputError(f'"{key}" must be a name')
    if fields.get("cache") not in (None, "cold", "warm"):
        raise InputError('"cache" must be "cold" or "warm"')
    figures = {key: fields[key] for key in FIGURES if key in fields}
    for key, value in figures.items():
        if not isinstance(value, float) or not 0 <= value <= sys.float_info.max:
            raise InputError(f'"{key}" must be a finite number that is not negative')
    if not figures.get("step_ms"):
        raise InputError('"step_ms" must be there, and more than zero')
    return Run(fields["workload"], fields["peer"], fields.get("cache"), figures)


def read(file: str) -> Iterator[Run]:
    """Yields the runs in a file, or in standard input if its name is a dash."""
    content = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    for number, line in enumerate(content.splitlines(), start=1):
        try:
            if line.strip() and (run := parse(line)):
                yield run
        except InputError as error:
            source = "standard input" if file == "-" else file
            raise InputError(f"{source}, line {number}: {error}") from None


def median(runs: Iterable[Run], key: str) -> float | None:
    """Returns the median of a figure over the runs that have it."""
    values = [run.figures[key] for run in runs if key in run.figures]
    return statistics.median(values) if values else None


def cell(value: float | None, places: int) -> str:
    """Returns a figure as the table shows it."""
    return ABSENT if value is None else f"{value:.{places}f}"


def row(runs: list[Run]) -> dict[str, str]:
    """Returns the cells for the runs of one workload, by their headings."""
    peers: dict[str, list[Run]] = {}
    for run in runs:
        peers.setdefault(run.peer, []).append(run)
    ours = peers.pop(REPRISE, [])
    settled = [run for run in ours if run.cache != "cold"]
    best = min(peers, key=lambda name: median(peers[name], "step_ms") or 0, default=ABSENT)
    step = median(settled, "step_ms")
    best_step = median(peers.get(best, []), "step_ms")
    peaks = [median(theirs, "peak_allocated_mib") for theirs in peers.values()]

    def first_step(cache: str) -> str:
        return cell(median((run for run in ours if run.cache == cache), "first_step_s"), 2)

    return {
        "Workload": runs[0].workload,
        "Step ms": cell(step, 3),
        "Best peer": best,
        "Its step ms": cell(best_step, 3),
        "Speed-up": cell(best_step / step if step and best_step else None, 2),
        "Held MiB": cell(median(settled, "peak_reserved_mib"), 0),
        "Least peer MiB": cell(min((peak for peak in peaks if peak is not None), default=None), 0),
        "Cold start s": first_step("cold"),
        "Warm start s": first_step("warm"),
        "Peer start s": cell(median(peers.get(best, []), "first_step_s"), 2),
    }


def column(heading: str, cells: list[str]) -> list[str]:
    """Returns a column's heading, rule and cells, all of one width."""
    texts = [text.replace("\\", "\\\\").replace("|", "\\|") for text in (heading, *cells)]
    width = max(map(len, texts))
    is_text = heading in TEXT_COLUMNS
    padded = [text.ljust(width) if is_text else text.rjust(width) for text in texts]
    return [padded[0], ("" if is_text else ":").rjust(width, "-"), *padded[1:]]


def table(runs: Iterable[Run]) -> str:
    """Returns one device's table, with the workloads in the order in which they first appear."""
    workloads: dict[str, list[Run]] = {}
    for run in runs:
        workloads.setdefault(run.workload, []).append(run)
    rows = [row(its_runs) for its_runs in workloads.values()]
    cells = {heading: [each[heading] for each in rows] for heading in rows[0]}
    if all(text == ABSENT for heading in MEMORY_COLUMNS for text in cells[heading]):
        cells = {heading: cells[heading] for heading in cells if heading not in MEMORY_COLUMNS}
    columns = [column(heading, texts) for heading, texts in cells.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))


def tables(runs: Iterable[Run]) -> str:
    """Returns a table for each device, under its name if there are two."""
    devices: dict[str, list[Run]] = {}
    for run in runs:
        devices.setdefault(run.device, []).append(run)
    if not devices:
        raise InputError("no line gives the time of a step")
    return "\n\n".join(
        f"On the {device}:\n\n{table(its_runs)}" if len(devices) > 1 else table(its_runs)
        for device, its_runs in devices.items()
    )


def main() -> None:
    """Runs the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", default=["-"], help="standard input by default")
    try:
        print(tables(run for file in parser.parse_args().files for run in read(file)))
    except (InputError, OSError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
