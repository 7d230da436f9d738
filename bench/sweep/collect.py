#!/usr/bin/env python3
"""Writes the distinct problems of the architectures' training steps to a file. Needs no GPU."""

import argparse
import os
import re
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import problems
from architectures import ARCHITECTURES
from recorder import record_step


def collect(name: str, variant: str, batch: int | None) -> list[problems.Entry]:
    """Returns one model's problems, or none after saying why it failed."""
    architecture = ARCHITECTURES[name]
    size = architecture.odd if variant == "odd" else architecture.usual
    label = f"{name}:{variant}"
    try:
        entries = record_step(architecture, size._replace(batch=batch or size.batch), label)
    except Exception:
        print(f"{label} failed: {traceback.format_exc(-6)}", file=sys.stderr, flush=True)
        return []
    print(f"{label}: {len(entries)} problems", file=sys.stderr, flush=True)
    return entries


def main() -> None:
    """Runs the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the JSON file to write")
    parser.add_argument("--models", type=re.compile, default="", help="a regex for NAME:usual|odd")
    parser.add_argument("--batch", type=int, help="in place of each model's own, as for a CPU")
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    steps = [
        (name, variant)
        for name in ARCHITECTURES
        for variant in ("usual", "odd")
        if options.models.search(f"{name}:{variant}")
    ]
    if not steps:
        parser.error(f"--models matches none of: {', '.join(ARCHITECTURES)}")
    with ProcessPoolExecutor(options.workers) as pool:
        futures = [pool.submit(collect, *step, options.batch) for step in steps]
        found = [future.result() for future in futures]
    entries = problems.merge(entry for each in found for entry in each)
    problems.save(entries, options.output)
    print(f"{len(entries)} problems from {sum(map(bool, found))} of {len(steps)} steps")
    sys.exit(not all(found))


if __name__ == "__main__":
    main()
