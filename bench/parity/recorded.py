"""Trains PyTorch models eagerly and under reprise.torch.record, and compares the two runs."""

import argparse
import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import fine_tuning_workload as fine_tuning
import torch
from batches import has_kinks
from comparison import Finding, report, use_full_float32
from errors import (
    KINKED_TOLERANCES,
    SMOOTH_TOLERANCES,
    Tensors,
    judged,
    losses_error,
    tensors_error,
)
from library_workloads import TASKS
from torch import Tensor, nn

import reprise.torch

Step = Callable[[Tensors], Tensor]

WORKLOADS = (*TASKS, *fine_tuning.KINDS)

# Below this root mean square in float64, a gradient is zero but for rounding, as that of the keys'
# bias is. AdamW magnifies the noise of float32 there, so such elements are left out.
_NOISE = 1e-12


class Job(NamedTuple):
    model: nn.Module
    batches: list[Tensors]
    rate: float
    make_step: Callable[[nn.Module, torch.optim.Optimizer], Step]


class Run(NamedTuple):
    losses: Tensor
    changes: Tensors
    """How far each weight and buffer has moved."""
    state: Tensors
    """The optimizer's, as "name of the weight/name of the state"."""


def _library_job(name: str, device: str, steps: int, rows: int) -> Job:
    task = TASKS[name](device)
    parts = zip(*(x.split(rows) for x in task.batch.values()), strict=True)
    batches = [dict(zip(task.batch, part, strict=True)) for part in parts]

    def make_step(model: nn.Module, optimizer: torch.optim.Optimizer) -> Step:
        def step(batch: Tensors) -> Tensor:
            optimizer.zero_grad()
            loss = task.loss_of(model, **batch)
            loss.backward()
            optimizer.step()
            return loss.detach()

        return step

    return Job(task.model, [batches[i % len(batches)] for i in range(steps)], 1e-5, make_step)


def _fine_tuning_job(kind: str, device: str, steps: int, rows: int) -> Job:
    batches = (fine_tuning.make_batch(device) for _ in range(steps))
    return Job(
        fine_tuning.make_model(kind, device, torch.float32),
        [{name: x[:rows] for name, x in batch.items()} for batch in batches],
        2e-4,
        lambda model, optimizer: fine_tuning.training_step(model, optimizer, autocast=False),
    )


def _remove_dropout(model: nn.Module) -> None:
    for module in model.modules():
        for name, value in list(vars(module).items()):
            if isinstance(value, float) and (name == "p" or "drop" in name):
                setattr(module, name, 0.0)


def _vary_constant_weights(model: nn.Module) -> None:
    """Weights that start as zeros put ReLUs on their kinks, and leave statistics only noise."""
    with torch.no_grad():
        for weight in model.parameters():
            if weight.min() == weight.max():
                weight.add_(torch.randn_like(weight), alpha=0.05)


def _train(job: Job, dtype: torch.dtype, wrap: Callable[[Step], Any] = lambda step: step) -> Run:
    model = copy.deepcopy(job.model).to(dtype)
    learned = {name: x for name, x in model.named_parameters() if x.requires_grad}
    # The usual decay would be as small as the rounding of a weight.
    optimizer = torch.optim.AdamW(learned.values(), job.rate, weight_decay=1, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 2 * len(job.batches))
    step, losses = wrap(job.make_step(model, optimizer)), []
    for batch in job.batches:
        cast = {name: x.to(dtype) if x.is_floating_point() else x for name, x in batch.items()}
        losses.append(step(cast))
        schedule.step()
    start = job.model.state_dict()
    # A tied weight is among the parameters only once.
    names = [name for name, _ in (*model.named_parameters(), *model.named_buffers())]
    end = model.state_dict()
    return Run(
        torch.stack(losses).cpu(),
        {name: end[name] - start[name] for name in names if name in end},
        {f"{n}/{key}": x for n, w in learned.items() for key, x in optimizer.state[w].items()},
    )


def _without_noise(tensors: Tensors, exact: Run) -> Tensors:
    kept = {}
    for name, x in tensors.items():
        squares = exact.state.get(f"{name.partition('/')[0]}/exp_avg_sq")
        kept[name] = x
        if squares is not None and squares.shape == x.shape:
            kept[name] = x.masked_fill((squares > 0) & (squares < _NOISE**2), 0)
    return kept


def compare(name: str, device: str, steps: int, rows: int) -> Iterator[Finding]:
    """Yields the findings of one workload."""
    torch.manual_seed(0)
    job = (_library_job if name in TASKS else _fine_tuning_job)(name, device, steps, rows)
    _remove_dropout(job.model)
    _vary_constant_weights(job.model)
    actual = _train(job, torch.float32, reprise.torch.record)
    single, double = (_train(job, dtype) for dtype in (torch.float32, torch.float64))

    def error_of(part: str) -> Callable[[Run, Run], tuple[float, str]]:
        return lambda *runs: tensors_error(
            *(_without_noise(getattr(x, part), double) for x in runs)
        )

    tolerances = KINKED_TOLERANCES if has_kinks(job.model) else SMOOTH_TOLERANCES
    for quantity, tolerance, measure in (
        ("losses", tolerances["losses"], lambda a, b: losses_error(a.losses, b.losses)),
        ("final weights", tolerances["final weights"], error_of("changes")),
        ("final state", tolerances["final weights"], error_of("state")),
    ):
        yield judged(name, quantity, tolerance, measure(actual, single), measure(single, double))


def main() -> None:
    """Runs the command line."""
    parser = argparse.ArgumentParser("scripts/parity recorded", description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, metavar="WORKLOAD")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--steps", type=int, default=50)
    options = parser.parse_intermixed_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {min(unknown)}: choose from {', '.join(WORKLOADS)}")
    if options.steps < 2 or options.batch < 1:
        parser.error("--steps must be at least 2, for the loss to move, and --batch at least 1")

    use_full_float32()
    settings = (options.device, options.steps, options.batch)
    report(finding for name in options.workloads for finding in compare(name, *settings))


if __name__ == "__main__":
    main()
