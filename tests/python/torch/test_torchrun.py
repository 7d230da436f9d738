"""One launch of two ranks holds all cases, as each process takes seconds to import PyTorch."""

import sys

from jobs import assert_passed, run_cases

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--no-python"]


def test_two_ranks_under_torchrun():
    launcher = [*TORCHRUN, "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    assert_passed(run_cases(launcher, "collective_cases.py"))
