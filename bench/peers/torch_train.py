#!/usr/bin/env python3
"""Times a workload of reprise-bench in PyTorch, by the same method, and prints one line of JSON."""

import argparse
import json
import time
from collections.abc import Callable

import torch

Step = Callable[[], object]

WINDOW_SECONDS = 0.4


def mlp(device: str, *, compiled: bool) -> Step:
    """Returns the training step of the 784-512-512-10 network, with its data on the device."""
    nn = torch.nn
    model = nn.Sequential(
        nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)
    ).to(device)
    inputs, labels = torch.randn(128, 784).to(device), torch.randint(0, 10, (128,)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, fused=True)

    def forward() -> torch.Tensor:
        return nn.functional.cross_entropy(model(inputs), labels)

    loss_of = torch.compile(forward) if compiled else forward

    def step() -> None:
        optimizer.zero_grad(set_to_none=True)
        loss_of().backward()
        optimizer.step()

    return step


WORKLOADS = {"mlp": mlp}


class Replay:
    """A step captured as a CUDA graph. It keeps the step, whose tensors the graph points to."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.graph = torch.cuda.CUDAGraph()
        # Lazy state is made before the capture, on a side stream, as PyTorch's manual asks.
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            mean_seconds(step, 3, torch.cuda.synchronize)
        forget_peak_memory()
        with torch.cuda.graph(self.graph):
            step()


def forget_peak_memory() -> None:
    """Leaves what warm-up and compiling needed out of the memory figures."""
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()


def mean_seconds(step: Step, count: int, wait: Step) -> float:
    """Returns the mean time of `count` steps, from an idle device to an idle device."""
    wait()
    began = time.perf_counter()
    for _ in range(count):
        step()
    wait()
    return (time.perf_counter() - began) / count


def measure(workload: str, mode: str, device: str) -> dict[str, object]:
    """Returns the figures of one workload in one mode."""
    on_gpu = device == "cuda"
    wait = torch.cuda.synchronize if on_gpu else torch.cpu.synchronize
    torch.set_float32_matmul_precision("high" if on_gpu else "highest")
    wait()

    began = time.perf_counter()
    step = WORKLOADS[workload](device, compiled="compile" in mode)
    replay = Replay(step) if "graph" in mode else None
    run = replay.graph.replay if replay else step
    mean_seconds(run, 1, wait)
    first_step_s = time.perf_counter() - began
    if on_gpu and replay is None:
        forget_peak_memory()

    mean_seconds(run, 5, wait)
    count = max(2, round(WINDOW_SECONDS / mean_seconds(run, 3, wait)))
    least, _, median, _, most = sorted(mean_seconds(run, count, wait) for _ in range(5))
    figures: dict[str, object] = {
        "workload": workload,
        "peer": f"torch-{mode}",
        "step_ms": round(median * 1e3, 4),
        "spread": round(most / least - 1, 3),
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
    parser.add_argument("mode", choices=["eager", "graph", "compile-graph"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    options = parser.parse_args()
    if options.device == "cpu" and options.mode != "eager":
        parser.error(f"the mode {options.mode} needs --device cuda")
    print(json.dumps(measure(options.workload, options.mode, options.device)))


if __name__ == "__main__":
    main()
