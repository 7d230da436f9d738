#!/usr/bin/env python3
"""Times a workload of reprise-bench in PyTorch, by the same method, and prints one line of JSON."""

import argparse
import json
import time
from typing import Any

import torch
from jobs import wait_for_turn
from timing import Step, mean_seconds, steady_figures
from workloads import WORKLOADS, Workload

# What is asked of torch.compile, if it is used.
CompilerOptions = dict[str, Any] | None

COMPILER_MODES: dict[str, CompilerOptions] = {
    "eager": None,
    "graph": None,
    "compile": {},
    "compile-graph": {},
    "autotune-graph": {"mode": "max-autotune-no-cudagraphs"},
}


def training_step(
    work: Workload, batch: tuple[torch.Tensor, torch.Tensor], compiler: CompilerOptions, device: str
) -> Step:
    """Moves the model and the batch to the device, and returns their training step."""
    work.model.to(device)
    inputs, labels = (tensor.to(device) for tensor in batch)
    optimizer = work.optimizer()
    bfloat16 = work.mixed_precision and device == "cuda"

    def forward() -> torch.Tensor:
        return work.loss(inputs, labels, bfloat16=bfloat16)

    loss_of = forward if compiler is None else torch.compile(forward, **compiler)

    def step() -> None:
        optimizer.zero_grad(set_to_none=True)
        loss_of().backward()
        optimizer.step()

    return step


class Replay:
    """A step captured as a CUDA graph. It keeps the step, whose tensors the graph points to."""

    def __init__(self, step: Step, stream: torch.cuda.Stream | None = None) -> None:
        self.step = step
        self.graph = torch.cuda.CUDAGraph()
        # Lazy state is made before the capture, on a side stream, as PyTorch's manual asks.
        torch.cuda.synchronize()
        with torch.cuda.stream(stream or torch.cuda.Stream()):
            mean_seconds(step, 3, torch.cuda.synchronize)
        forget_peak_memory()
        with torch.cuda.graph(self.graph, stream=stream):
            step()


def forget_peak_memory() -> None:
    """Leaves what warm-up and compiling needed out of the memory figures."""
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()


def measure(workload: str, mode: str, device: str) -> dict[str, object]:
    """Returns the figures of one workload in one mode."""
    on_gpu = device == "cuda"
    wait = torch.cuda.synchronize if on_gpu else torch.cpu.synchronize
    torch.set_float32_matmul_precision("high" if on_gpu else "highest")
    torch.backends.cudnn.benchmark = True
    # Drawing the weights and the data is left out of the time to the first step.
    work = WORKLOADS[workload]()
    batch = work.random_batch()
    wait()

    began = time.perf_counter()
    step = training_step(work, batch, COMPILER_MODES[mode], device)
    replay = Replay(step) if "graph" in mode else None
    run = replay.graph.replay if replay else step
    mean_seconds(run, 1, wait)
    first_step_s = time.perf_counter() - began
    if on_gpu and replay is None:
        forget_peak_memory()
    wait_for_turn()

    figures: dict[str, object] = {
        "workload": workload,
        "peer": f"torch-{mode}",
        **steady_figures(run, wait),
        "first_step_s": round(first_step_s, 2),
    }
    if on_gpu:
        figures["peak_allocated_mib"] = torch.cuda.max_memory_allocated() // 2**20
        figures["peak_reserved_mib"] = torch.cuda.max_memory_reserved() // 2**20
    return figures


def main() -> None:
    """Runs the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=sorted(WORKLOADS))
    parser.add_argument("mode", choices=COMPILER_MODES)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    options = parser.parse_args()
    if options.device == "cpu" and "graph" in options.mode:
        parser.error(f"the mode {options.mode} needs --device cuda")
    print(json.dumps(measure(options.workload, options.mode, options.device)))


if __name__ == "__main__":
    main()
