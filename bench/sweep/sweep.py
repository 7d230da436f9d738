#!/usr/bin/env python3
"""Checks and times collected problems in Reprise, beside PyTorch and beside their floors.

The exit status is 1 if a problem was wrong or failed.
"""

import argparse
import contextlib
import dataclasses
import functools
import json
import os
import re
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, TextIO

import problems
from floors import floor, moved_bytes
from problems import Entry
from report import Row, read_rows, render
from rounds import Pool, PoolError
from sampling import spread_over_kinds


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("problems", type=Path, help="what collect.py wrote")
    add("output", type=Path, help="gets a line of JSON for each problem as it finishes")
    add("--device", choices=["cpu", "cuda"], default="cuda")
    add("--seconds", type=float, default=270, help="stop after about this long (%(default)s)")
    add("--sample", type=int, help="stop after this many problems")
    add("--seed", type=int, default=0, help="of the problems' order (%(default)s)")
    add("--ops", type=re.compile, default="", help="a regex for 'KIND (ARGUMENTS) KEY'")
    add("--models", type=re.compile, default="", help="a regex for NAME:usual|odd")
    add("--min-mib", type=float, default=0, help="leave out problems that move less")
    add("--max-mib", type=float, default=float("inf"), help="leave out those that move more")
    add("--missed", type=Path, nargs="+", help="only those that miss a goal in these results")
    add("--skip", type=Path, nargs="+", default=[], help="leave out those in these results")
    add("--workers", type=int, help="by default one for each core, and one in all on the CPU")
    add("--patience", type=float, default=40, help="seconds that a problem may take (%(default)s)")
    add("--top", type=int, default=20, help="rows of each table (%(default)s)")
    return parser.parse_args()


def _choose(options: argparse.Namespace) -> list[Entry]:
    missed = {row.key for row in read_rows(options.missed or []) if row.is_miss}
    skipped = {row.key for row in read_rows(options.skip)}

    def is_chosen(entry: Entry) -> bool:
        problem = entry.problem
        return bool(
            options.ops.search(f"{problem.kind} {problem} {problem.key}")
            and any(map(options.models.search, entry.calls))
            and options.min_mib <= moved_bytes(problem) / 2**20 <= options.max_mib
            and (not options.missed or problem.key in missed)
            and problem.key not in skipped
        )

    chosen = filter(is_chosen, problems.load(options.problems))
    return spread_over_kinds(chosen, options.seed)[: options.sample]


def _make_worker(device: str) -> Any:
    from worker import Worker  # Only the workers need PyTorch.

    return Worker(device)


def _run(pool: Pool, entries: list[Entry], end: float, output: TextIO) -> None:
    device, ceilings = pool.describe_device()
    print(json.dumps({"device": device, **dataclasses.asdict(ceilings)}), file=output, flush=True)
    rates = (f"{rate / 1e12:.3g} in {dtype}" for dtype, rate in ceilings.flops_per_second.items())
    print(f"{device}: {ceilings.bytes_per_second / 1e9:.0f} GB/s, TFLOP/s {' and '.join(rates)}.")
    calls = {entry.problem.key: entry.calls for entry in entries}
    for problem, fields in pool.run((entry.problem for entry in entries), end):
        least = dataclasses.astuple(floor(problem, ceilings))
        row = Row(problem.key, problem.kind, str(problem), calls[problem.key], *least, **fields)
        print(json.dumps(dataclasses.asdict(row)), file=output, flush=True)
    if pool.overheads:
        print(
            "Overhead subtracted: {:.1f} µs in Reprise, {:.1f} in PyTorch.".format(*pool.overheads)
        )


def main() -> None:
    """Runs the command line."""
    options = _parse()
    began = time.monotonic()
    try:
        entries = _choose(options)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot read the problems or the earlier results: {error}")
    if not entries:
        sys.exit("the options leave no problem")
    count = options.workers or (len(os.sched_getaffinity(0)) if options.device == "cuda" else 1)
    if options.device == "cuda":
        os.environ.setdefault("OMP_NUM_THREADS", "1")
    make = functools.partial(_make_worker, options.device)
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache,
        options.output.open("w") as output,
    ):
        # What is tuned on a shared GPU is kept out of the user's cache.
        os.environ.setdefault("REPRISE_CACHE", cache)
        with contextlib.closing(Pool(make, min(count, len(entries)), options.patience)) as pool:
            try:
                _run(pool, entries, began + options.seconds, output)
            except PoolError as error:
                sys.exit(str(error))
    rows = read_rows([options.output])
    print(f"Ran {len(rows)} of {len(entries)} problems in {time.monotonic() - began:.0f} s.\n")
    print(render(rows, options.top))
    sys.exit(any(row.fault for row in rows))


if __name__ == "__main__":
    main()
