#!/usr/bin/env python3
"""Prints a Markdown table of the library models, from files of library_train.py's lines of JSON."""

import argparse
import itertools
import json
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

from jobs import Result

WORKLOADS = (
    *("llama", "bert", "t5", "vit", "swin", "timm-resnet50", "convnext", "efficientnet"),
    *("unet", "recommender"),
)
PEERS = ("eager", "compile", "compile-graph", "autotune-graph")
OURS = ("backend", "record")
MODES = (*PEERS, *OURS)

_ABSENT = "-"
# For each column after the speeds: its heading, mode, figure and format.
_DETAILS = (
    *((f"First step: {x}, s", x, "first_step_s", ".1f") for x in ("compile", *OURS)),
    *((f"Peak: {x}, MiB", x, "peak_mib", ".0f") for x in ("compile", *OURS)),
    *((f"Calls in PyTorch: {x}", x, "calls_in_pytorch", ".0f") for x in OURS),
)


def table(results: Sequence[Result]) -> str:
    """A figure is the median of its lines. A speed is a peer's step time over Reprise's."""
    workloads = list(dict.fromkeys(result["workload"] for result in results))

    def figures(mode: str, key: str) -> list[float | None]:
        lines = [line for line in results if line["mode"] == mode and key in line]
        values = ([line[key] for line in lines if line["workload"] == name] for name in workloads)
        return [statistics.median(each) if each else None for each in values]

    steps = {mode: figures(mode, "step_ms") for mode in MODES}
    columns = {f"{mode}, ms": [*_cells(steps[mode], ".2f"), ""] for mode in MODES}
    for own, peer in itertools.product(OURS, PEERS):
        pairs = zip(steps[peer], steps[own], strict=True)
        speeds = [theirs / ours if theirs and ours else None for theirs, ours in pairs]
        known = [speed for speed in speeds if speed]
        # A mean that left out a failed run could not be compared with another.
        mean = statistics.geometric_mean(known) if known == speeds else None
        columns[f"Speed: {own} against {peer}"] = _cells([*speeds, mean], ".2f")
    for heading, mode, key, form in _DETAILS:
        columns[heading] = [*_cells(figures(mode, key), form), ""]

    shown = {"Model": [*(f"`{name}`" for name in workloads), "Geometric mean"]}
    shown |= {heading: cells for heading, cells in columns.items() if set(cells) - {_ABSENT, ""}}
    lines = zip(*([heading, "---", *cells] for heading, cells in shown.items()), strict=True)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cells(values: Iterable[float | None], form: str) -> list[str]:
    return [_ABSENT if value is None else format(value, form) for value in values]


def main() -> None:
    """Runs the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    lines = (line for file in parser.parse_args().files for line in file.read_text().splitlines())
    found = [json.loads(line) for line in lines if line.startswith('{"')]
    if not (results := [result for result in found if "mode" in result]):
        parser.error("no line gives the time of a library model's step")
    print(table(results))


if __name__ == "__main__":
    main()
