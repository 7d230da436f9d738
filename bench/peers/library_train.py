#!/usr/bin/env python3
"""Times library models under the Reprise backend and in its peers, and prints a Markdown table.

Each result also goes to standard error as a line of JSON. A job that fails does not stop the
others, and makes the exit status 1.
"""

import argparse
import json
import sys
from pathlib import Path

from jobs import Result, run_jobs
from library_table import MODES, WORKLOADS, table
from timing import WINDOW_SECONDS

_DEFAULT_MODES = {"cpu": "eager,backend,record", "cuda": "eager,compile-graph,backend,record"}


def _count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="MODEL[:MODES]", help=f"of {', '.join(WORKLOADS)} (all)")
    add("--modes", help=f"of {','.join(MODES)}, for each model that names none")
    add("--device", choices=_DEFAULT_MODES, default="cuda")
    add("--rounds", type=_count, default=1, help="run every job N times, and show the medians")
    add("--side-by-side", type=_count, default=1, help="how many jobs prepare at once")
    add("--patience", type=float, help="end a job whose preparation or turn takes more seconds")
    add("--window", type=float, default=WINDOW_SECONDS, help="seconds in each of five windows")
    add("--profiles", type=Path, help="a folder for Reprise's profiles")
    return parser


def _runs(options: argparse.Namespace, parser: argparse.ArgumentParser) -> list[tuple[str, str]]:
    runs = []
    for asked in options.workloads or WORKLOADS:
        workload, _, own_modes = asked.partition(":")
        modes = (own_modes or options.modes or _DEFAULT_MODES[options.device]).split(",")
        if workload not in WORKLOADS:
            parser.error(f"there is no model '{workload}' (see --help)")
        for mode in dict.fromkeys(modes):
            if mode not in MODES or (mode.endswith("-graph") and options.device == "cpu"):
                parser.error(f"there is no mode '{mode}' for --device {options.device}")
            if f"{mode}-graph" not in modes:  # That job times both.
                runs.append((workload, mode))
    return runs


def main() -> None:
    """Runs the command line."""
    parser = _parser()
    options = parser.parse_args()
    if options.device == "cpu" and options.side_by_side > 1:
        parser.error("on the CPU each job uses every core: leave out --side-by-side")
    runs = _runs(options, parser) * options.rounds
    shared = ["--device", options.device, "--window", str(options.window)]
    if options.profiles:
        options.profiles.mkdir(parents=True, exist_ok=True)
        shared += ["--profiles", str(options.profiles)]
    script = str(Path(__file__).with_name("library_step.py"))
    jobs = [[script, *run, *shared] for run in runs]

    results: list[Result] = []
    failed = []
    outcomes = run_jobs(jobs, options.side_by_side, options.patience)
    for run, (its_results, failure) in zip(runs, outcomes, strict=True):
        results += its_results
        for result in its_results:
            print(json.dumps(result), file=sys.stderr, flush=True)
        if failure:
            failed.append(":".join(run))
            print(f"{failed[-1]} failed: {failure}", file=sys.stderr, flush=True)
    if results:
        print(table(results))
    if failed:
        sys.exit(f"these failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
