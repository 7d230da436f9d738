#!/usr/bin/env python3
"""Times PyTorch's own training loop eagerly, under the Reprise backend, and with reduce-overhead.

Each mode runs in a process of its own, with empty caches. The optimizer is PyTorch's in all three.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from typing import Any

import torch
from timing import mean_seconds, steady_figures
from workloads import WORKLOADS

# What each mode asks of torch.compile, if it uses it.
MODES: dict[str, dict[str, Any] | None] = {
    "eager": None,
    "reprise": {"backend": "reprise"},
    "reduce-overhead": {"mode": "reduce-overhead"},
}

CACHES = ("REPRISE_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")


def measure(workload: str, mode: str, device: str) -> dict[str, float]:
    """Returns the step time and the time to the end of the first step, in this process."""
    on_gpu = device == "cuda"
    wait = torch.cuda.synchronize if on_gpu else torch.cpu.synchronize
    torch.set_float32_matmul_precision("high" if on_gpu else "highest")
    torch.backends.cudnn.benchmark = True
    work = WORKLOADS[workload]()
    work.model.to(device)
    inputs, labels = (tensor.to(device) for tensor in work.random_batch())
    optimizer = work.optimizer()
    wait()

    def forward() -> torch.Tensor:
        return work.loss(inputs, labels, bfloat16=work.mixed_precision and on_gpu)

    began = time.perf_counter()
    options = MODES[mode]
    loss_of = forward if options is None else torch.compile(forward, **options)

    def step() -> None:
        optimizer.zero_grad()
        torch.autograd.backward(loss_of())
        optimizer.step()

    mean_seconds(step, 1, wait)
    return {"first_step_s": time.perf_counter() - began, **steady_figures(step, wait)}


def measure_apart(workload: str, mode: str, device: str) -> dict[str, float]:
    """Returns what `measure` gives in a new process."""
    command = [sys.executable, __file__, workload, "--device", device, "--modes", mode, "--here"]
    with tempfile.TemporaryDirectory() as folder:
        caches = {name: os.path.join(folder, name) for name in CACHES}
        output = subprocess.check_output(command, env=os.environ | caches, text=True)
    figures: dict[str, float] = json.loads(output.splitlines()[-1])
    return figures


def main() -> None:
    """Runs the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=sorted(WORKLOADS))
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--here", action="store_true", help="run the first of each, and print JSON")
    options = parser.parse_args()
    if options.here:
        print(json.dumps(measure(options.workloads[0], options.modes[0], options.device)))
        return
    print("| Workload | Mode | Step, ms | Spread | First step, s |\n|---|---|---|---|---|")
    for workload in options.workloads:
        for mode in options.modes:
            figures = measure_apart(workload, mode, options.device)
            cells = "{step_ms:.3f} | {spread:.0%} | {first_step_s:.1f}".format_map(figures)
            print(f"| `{workload}` | {mode} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
