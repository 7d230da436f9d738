"""One launch of two ranks holds all cases, as a process takes seconds to import PyTorch."""

import sys

from two_ranks import assert_passed, run_cases

import reprise as rp

TORCHRUN = "import reprise.torch, torch.distributed.run; torch.distributed.run.main()"


def test_two_ranks_under_torchrun():
    # Forked ranks share the launcher's imports, but CUDA may not survive a fork.
    start = "fork" if len(rp.list_devices()) == 1 else "spawn"
    launcher = [sys.executable, "-c", TORCHRUN, "--run-path", f"--start-method={start}"]
    launcher += ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    assert_passed(run_cases(launcher, "collective_cases.py", "torch/ddp_cases.py"))
