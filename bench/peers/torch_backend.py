#!/usr/bin/env python3
"""Times PyTorch's own training loop eagerly, under the Reprise backend, and with reduce-overhead.

Each mode runs in a process of its own, with empty caches. The optimizer is PyTorch's in all three.
"""

import argparse
import json
import sys
import time

import torch
from jobs import run_jobs
from timing import mean_seconds, steady_figures
from torch_train import CompilerOptions, training_step
from workloads import WORKLOADS

MODES: dict[str, CompilerOptions] = {
    "eager": None,
    "reprise": {"backend": "reprise"},
    "reduce-overhead": {"mode": "reduce-overhead"},
}

CELLS = "{step_ms:.2f} | {spread:.0%} | {one_thread_ms:.2f} | {first_step_s:.1f}"


def measure(workload: str, mode: str, device: str) -> dict[str, float]:
    """Returns the step time and the time to the end of the first step, in this process."""
    on_gpu = device == "cuda"
    wait = torch.cuda.synchronize if on_gpu else torch.cpu.synchronize
    torch.set_float32_matmul_precision("high" if on_gpu else "highest")
    torch.backends.cudnn.benchmark = True
    work = WORKLOADS[workload]()
    batch = work.random_batch()
    wait()

    began = time.perf_counter()
    step = training_step(work, batch, MODES[mode], device)
    mean_seconds(step, 1, wait)
    figures = {"first_step_s": time.perf_counter() - began, **steady_figures(step, wait)}
    # A GPU's backward pass otherwise runs on a thread of PyTorch's.
    with torch.autograd.set_multithreading_enabled(False):
        return figures | {"one_thread_ms": steady_figures(step, wait)["step_ms"]}


def measure_apart(workload: str, mode: str, device: str) -> dict[str, float]:
    """Returns what `measure` gives in a new process."""
    job = [__file__, workload, "--device", device, "--modes", mode, "--here"]
    ((results, failure),) = run_jobs([job])
    if failure:
        sys.exit(f"{workload}:{mode} failed: {failure}")
    return results[-1]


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
    print("| Workload | Mode | Step, ms | Spread | Step on one thread, ms | First step, s |")
    print("|---|---|---|---|---|---|")
    for workload in options.workloads:
        for mode in options.modes:
            figures = measure_apart(workload, mode, options.device)
            print(f"| `{workload}` | {mode} | {CELLS.format_map(figures)} |", flush=True)


if __name__ == "__main__":
    main()
