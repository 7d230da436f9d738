#!/usr/bin/env python3
"""Times fine-tuning with a new length in nearly every batch, as a line of JSON for each run.

Each run is a process with empty caches. It times a first pass over some batches, and then a second
pass over as many others.
"""

import argparse
import itertools
import json
import sys
import time

from jobs import run_jobs, wait_for_turn

_MODES = ("eager", "backend", "record")
_RUNS = [f"{kind}:{mode}" for kind, mode in itertools.product(("lora", "full"), _MODES)]


def measure(run: str, device: str, count: int) -> dict[str, object]:
    """Returns the figures of one run."""
    import torch
    from fine_tuning_workload import Batch, make_batch, make_model, training_step
    from library_step import recorded

    kind, mode = run.split(":")
    torch.manual_seed(0)
    model = make_model(kind, device)
    batches = [make_batch(device) for _ in range(2 * count)]
    learned = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(learned, 2e-4, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
    step = training_step(model, optimizer, autocast=kind == "full")
    if mode == "backend":
        model.compile(backend="reprise")
    elif mode == "record":
        step = recorded(step)

    def timed_pass(part: list[Batch]) -> tuple[float, float]:
        began = time.perf_counter()
        for batch in part:
            loss = step(batch)
            schedule.step()
        return loss.item(), time.perf_counter() - began

    _, first_seconds = timed_pass(batches[:count])
    wait_for_turn()
    loss, seconds = timed_pass(batches[count:])
    return {
        "run": run,
        "first_pass_s": round(first_seconds, 1),
        "step_ms": round(1e3 * seconds / count, 2),
        "last_loss": loss,
    } | ({"peak_mib": torch.cuda.max_memory_allocated() >> 20} if device == "cuda" else {})


def main() -> None:
    """Runs the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("runs", nargs="*", metavar="RUN", help=f"of {', '.join(_RUNS)} (all)")
    add("--device", choices=["cpu", "cuda"], default="cuda")
    add("--batches", type=int, default=100, help="in each pass")
    add("--side-by-side", type=int, default=1, help="how many first passes run at once")
    add("--job", choices=_RUNS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.runs) - set(_RUNS):
        parser.error(f"there is no run '{min(unknown)}' (see --help)")
    if min(options.batches, options.side_by_side) < 1:
        parser.error("--batches and --side-by-side must be at least 1")
    if options.job:
        print(json.dumps(measure(options.job, options.device, options.batches)))
        return

    runs, failed = options.runs or _RUNS, []
    shared = [__file__, "--device", options.device, "--batches", str(options.batches)]
    outcomes = run_jobs([[*shared, "--job", run] for run in runs], options.side_by_side)
    for run, (results, failure) in zip(runs, outcomes, strict=True):
        print(f"{run} failed: {failure}" if failure else json.dumps(results[0]), flush=True)
        failed += [run] if failure else []
    if failed:
        sys.exit(f"these failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
