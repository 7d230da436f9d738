"""The benchmarks' processes take turns, and one that fails does not end the run."""

import math
import os
import sys
from contextlib import closing
from pathlib import Path

import pytest

BENCH = Path(__file__).parents[3] / "bench"
sys.path += [str(BENCH / "sweep"), str(BENCH / "peers")]

from jobs import run_jobs  # noqa: E402
from library_table import table  # noqa: E402
from problems import Problem  # noqa: E402
from rounds import Pool, PoolError  # noqa: E402


class FragileWorker:
    """Does what each problem's name says."""

    is_spoiled = False

    def describe_device(self):
        return "none"

    def prepare(self, problem):
        if problem.name == "crash":
            os._exit(7)
        self.is_spoiled |= problem.name == "spoil"
        if problem.name in ("raise", "spoil") or self.is_spoiled:
            raise ValueError(problem.name)
        return {"prepared_in": os.getpid()}

    def start_turn(self):
        return 0, 0

    def time(self, problem):
        if problem.name == "crash_when_timed":
            os._exit(8)
        return {"timed_in": os.getpid()}

    def check_health(self):
        assert not self.is_spoiled


def no_worker():
    raise RuntimeError("no GPU")


def test_only_the_problem_that_ends_a_worker_fails():
    names = ["a", "crash", "b", "raise", "spoil", "crash_when_timed", "c", "d"]
    with closing(Pool(FragileWorker, 2, patience=600)) as pool:
        pool.describe_device()
        rows = list(pool.run([Problem(f"{name}.default", {}, ()) for name in names], math.inf))
    assert sorted(problem.name for problem, _ in rows) == sorted(names)
    found = {problem.name: fields for problem, fields in rows}
    assert found.pop("crash")["error"] == "its process ended with 7"
    assert found.pop("crash_when_timed")["error"] == "its process ended with 8"
    assert found.pop("raise")["error"].startswith("ValueError: raise")
    assert found.pop("spoil")["error"].startswith("ValueError: spoil")
    assert all(fields["prepared_in"] == fields["timed_in"] for fields in found.values())


def test_a_pool_whose_workers_cannot_start_says_why():
    with closing(Pool(no_worker, 2, patience=600)) as pool, pytest.raises(PoolError, match="GPU"):
        pool.describe_device()


JOB = """
import json, os, sys
sys.path.append(sys.argv[1])
from jobs import wait_for_turn
def note(event):
    with open(sys.argv[2], "a") as log:
        print(event, file=log)
if sys.argv[3] == "bad":
    sys.exit("no such model")
note("ready")
wait_for_turn()
note(sys.argv[3])
print(json.dumps({"cache": os.environ["REPRISE_CACHE"]}))
"""


def test_jobs_are_timed_in_turn_once_all_are_ready_and_share_no_cache(tmp_path):
    log = tmp_path / "log"
    jobs = [["-c", JOB, str(BENCH / "peers"), str(log), name] for name in ("a", "bad", "b")]
    first, bad, second = run_jobs(jobs, side_by_side=3)
    assert log.read_text().split() == ["ready", "ready", "a", "b"]
    assert first[1] is second[1] is None
    assert first[0][0]["cache"] != second[0][0]["cache"]
    assert bad[0] == [] and "no such model" in bad[1]


def test_a_job_that_hangs_is_ended():
    jobs = [["-c", "import signal; signal.pause()"]]
    assert list(run_jobs(jobs, patience=0.1)) == [([], "it took over 0.1 s")]


def test_the_table_gives_a_mean_only_over_all_models():
    steps = {"a": {"eager": 8, "compile": 1, "backend": 1}, "b": {"eager": 1, "backend": 2}}
    results = [
        {"workload": workload, "mode": mode, "step_ms": step}
        for workload, modes in steps.items()
        for mode, step in modes.items()
    ]
    lines = table(results).splitlines()
    assert lines[0].endswith("| Speed: backend against eager | Speed: backend against compile |")
    assert lines[3] == "| `b` | 1.00 | - | 2.00 | 0.50 | - |"
    assert lines[4].endswith("| 2.00 | - |")
