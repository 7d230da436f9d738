"""Communicators in a process on its own, and under mpirun."""

import math
import os
import shutil
import sys
from pathlib import Path

import pytest
from two_ranks import assert_passed, run_cases

import reprise as rp


def test_a_process_that_no_launcher_started_is_a_job_of_one_rank(device):
    ranks = rp.Communicator(device)
    assert (ranks.rank, ranks.size, ranks.carrier) == (0, 1, "nothing")
    assert rp.all_gather(ranks, device.tensor([1, 2])).tolist() == [[1, 2]]
    options = rp.DataParallel(ranks, dtype=rp.bfloat16, bucket_bytes=64)
    assert (options.ranks.size, options.dtype, options.bucket_bytes) == (1, rp.bfloat16, 64)


@pytest.mark.parametrize("timeout", [0, -1, math.nan, math.inf])
def test_a_timeout_out_of_range_is_refused(timeout):
    with pytest.raises(rp.InvalidArgument, match="timeout"):
        rp.Communicator.join("cpu", timeout=timeout)


def test_two_ranks_under_mpirun():
    fetched = Path(__file__).parents[2] / ".deps/mpi/bin"
    launcher = shutil.which("mpiexec", path=f"{fetched}{os.pathsep}{os.environ['PATH']}")
    if launcher is None:
        pytest.skip("there is no mpiexec")
    job = run_cases([launcher, "-n", "2", sys.executable], "collective_cases.py")
    if "Reprise was built without MPI" in job.stdout:
        pytest.skip("the package was built without MPI")
    assert_passed(job)
