"""Runs files of cases with pytest on each of two ranks, which talk over the loopback interface."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent
ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    # Open MPI refuses root, and more ranks than cores, unless it is told.
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def run_cases(launcher, *files):
    """`launcher` takes a Python script and its arguments."""
    return subprocess.run(
        [*launcher, __file__, *files],
        cwd=FOLDER,
        env=os.environ | ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )


def assert_passed(job):
    assert job.returncode == 0, job.stdout
    assert job.stdout.count(" passed") == 2, job.stdout


if __name__ == "__main__":
    assert pytest.main(["-qx", "-p", "no:cacheprovider", *sys.argv[1:]]) == 0
