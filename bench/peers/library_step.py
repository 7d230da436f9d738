#!/usr/bin/env python3
"""Times the training step of one library model in one mode, and prints a line of JSON.

The mode compile-graph first prints the line of compile, as it needs the same compiled code.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path

import torch
from jobs import wait_for_turn
from library_table import MODES, OURS
from library_workloads import TASKS
from timing import WINDOW_SECONDS, Step, steady_figures
from torch_train import COMPILER_MODES, Replay, forget_peak_memory

_PROFILED_STEPS = 6


def training_step(workload: str, mode: str, device: str) -> Callable[[], torch.Tensor]:
    """Returns a step of AdamW, under bfloat16 autocast on a GPU, that gives its loss."""
    task = TASKS[workload](device)
    model, loss_of = task.model, task.loss
    capturable = mode.endswith("-graph")
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True, capturable=capturable)
    options = {"backend": "reprise"} if mode == "backend" else COMPILER_MODES.get(mode)
    if options is not None:
        loss_of = torch.compile(loss_of, **options)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        # A captured step cannot use autocast's cache of weights.
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda", cache_enabled=False):
            loss = loss_of()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return recorded(step) if mode == "record" else step


def recorded(step: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """The peers run without Reprise's package."""
    import reprise.torch

    return reprise.torch.record(step)


def calls_in_pytorch(step: Step, wait: Step, profile_path: Path | None) -> list[str]:
    """Returns the op and the reason of each call that stays in PyTorch, and saves any profile."""
    import reprise.torch

    with reprise.torch.coverage() as covered:
        step()
    if profile_path:
        with reprise.torch.profile() as profile:
            for _ in range(_PROFILED_STEPS):
                step()
                wait()
        profile.save(profile_path)
    return [f"{call.op}: {call.reason}" for call in covered.fallbacks]


def measure(workload: str, mode: str, device: str, window: float, profiles: Path | None) -> None:
    """Prints each line as soon as it is known."""
    on_gpu = device == "cuda"
    wait = torch.cuda.synchronize if on_gpu else torch.cpu.synchronize
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high" if on_gpu else "highest")
    torch.backends.cudnn.benchmark = True
    if mode.endswith("-graph"):
        torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.
    step = training_step(workload, mode, device)
    wait()

    began = time.perf_counter()
    first = {"first_loss": step().item(), "first_step_s": round(time.perf_counter() - began, 1)}
    step()  # With the optimizer's state in place, its tensors have other addresses.
    wait()
    if on_gpu:
        forget_peak_memory()
    wait_for_turn()

    def figures_of(run: Step) -> dict[str, object]:
        figures: dict[str, object] = {**first, **steady_figures(run, wait, window)}
        return figures | ({"peak_mib": torch.cuda.max_memory_allocated() >> 20} if on_gpu else {})

    def show(its_mode: str, figures: dict[str, object]) -> None:
        print(json.dumps({"workload": workload, "mode": its_mode, **figures}), flush=True)

    figures = figures_of(step)
    if mode in OURS:
        path = profiles / f"{workload}-{mode}.json" if profiles else None
        calls = calls_in_pytorch(step, wait, path)
        figures |= {"calls_in_pytorch": len(calls), "reasons": sorted(set(calls))}
    if mode != "autotune-graph":
        show(mode.removesuffix("-graph"), figures)
    if mode.endswith("-graph"):
        replay = Replay(step, torch.cuda.current_stream())
        show(mode, figures_of(replay.graph.replay))


def main() -> None:
    """Runs the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=TASKS)
    parser.add_argument("mode", choices=MODES)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--window", type=float, default=WINDOW_SECONDS, help="in seconds")
    parser.add_argument("--profiles", type=Path, help="a folder for Reprise's profile")
    options = parser.parse_args()
    if options.device == "cpu" and options.mode.endswith("-graph"):
        parser.error(f"the mode {options.mode} needs --device cuda")
    measure(options.workload, options.mode, options.device, options.window, options.profiles)


if __name__ == "__main__":
    main()
