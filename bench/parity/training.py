"""Compares training in Reprise and in PyTorch, from the same weights and batches."""

import copy
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from batches import Batch, has_kinks, learnable_batches
from comparison import Finding, Reprise, make_parser, report, use_full_float32
from errors import (
    KINKED_TOLERANCES,
    SMOOTH_TOLERANCES,
    Tensors,
    judged,
    losses_error,
    tensors_error,
)
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from workloads import WORKLOADS, Workload

USUAL_WORKLOADS = ["mlp", "lstm", "resnet18", "gpt-small"]
BATCH_SIZES = {"mlp": 128, "lstm": 8, "resnet18": 32, "resnet50": 2, "gpt-small": 2, "gpt2": 1}

BFLOAT16_TOLERANCES = {"losses": 1e-2}

# From the usual start and rate, a ResNet is chaotic: after 50 steps PyTorch's own float32 and
# float64 runs differ by as much as some weights have moved, and no comparison could fail.
CALM_RATE = 1e-4
CALM_FILTER_SCALE = 8


@dataclass(frozen=True)
class Run:
    """What one program made of the batches."""

    gradients: Tensors  # Of the first step.
    first_update: Tensors
    total_update: Tensors
    losses: Tensor


def weights_of(model: nn.Module) -> Tensors:
    """Returns copies of the parameters and running statistics, as Reprise names them."""
    return {
        name: tensor.to("cpu", copy=True).contiguous()
        for name, tensor in model.state_dict().items()
        if not name.endswith("num_batches_tracked")
    }


def calm(work: Workload) -> float:
    """Makes steps turn the filters less, if there are any, and returns the rate to train at."""
    filters = [layer.weight for layer in work.model.modules() if isinstance(layer, nn.Conv2d)]
    for weight in filters:
        # The batch norm that follows undoes this.
        weight.detach().mul_(CALM_FILTER_SCALE)
    return CALM_RATE if filters else float(work.optimizer().defaults["lr"])


def change_from(start: Tensors, weights: Tensors) -> Tensors:
    """Returns how far each tensor has moved."""
    changes = {name: tensor - start[name] for name, tensor in weights.items()}
    for name, change in changes.items():
        # Softmax ignores the keys' bias. Its gradient is rounding noise, which AdamW magnifies.
        if name.endswith("qkv.bias"):
            change.view(3, -1)[1] = 0
    return changes


def train_in_pytorch(
    work: Workload, rate: float, batches: list[Batch], device: str, dtype: torch.dtype
) -> Run:
    """Trains a copy of the model, under autocast if `dtype` is bfloat16."""
    start = weights_of(work.model)
    work = copy.deepcopy(work)
    bfloat16 = dtype == torch.bfloat16
    stored = torch.float32 if bfloat16 else dtype
    model = work.model.to(device, stored)
    optimizer = work.optimizer()
    for group in optimizer.param_groups:
        group["lr"] = rate

    def step(inputs: Tensor, labels: Tensor) -> Tensor:
        optimizer.zero_grad()
        inputs = inputs.to(device, inputs.dtype if work.is_text else stored)
        loss = work.loss(inputs, labels.to(device), bfloat16=bfloat16)
        loss.backward()
        optimizer.step()
        return loss.detach()

    losses = [step(*batches[0])]
    parameters = model.named_parameters(remove_duplicate=False)
    gradients = {name: parameter.grad.to("cpu", copy=True) for name, parameter in parameters}
    first_update = change_from(start, weights_of(model))
    losses += [step(*batch) for batch in batches[1:]]
    total_update = change_from(start, weights_of(model))
    return Run(gradients, first_update, total_update, torch.stack(losses).cpu())


def train_in_reprise(
    reprise: Reprise, name: str, start: Tensors, batches: list[Batch], *options: str
) -> Run:
    """Trains through the files that main.cpp describes."""
    with tempfile.TemporaryDirectory(prefix="reprise-parity-") as temporary:
        folder = Path(temporary)
        inputs, labels = (torch.stack(column).contiguous() for column in zip(*batches, strict=True))
        save_file(start, folder / "start.safetensors")
        save_file({"inputs": inputs, "labels": labels}, folder / "batches.safetensors")
        reprise.run("train", name, folder, *options)
        return Run(
            load_file(folder / "gradients.safetensors"),
            change_from(start, load_file(folder / "first.safetensors")),
            change_from(start, load_file(folder / "last.safetensors")),
            load_file(folder / "losses.safetensors")["losses"],
        )


MEASURES: dict[str, Callable[[Run, Run], tuple[float, str]]] = {
    "gradients": lambda a, b: tensors_error(a.gradients, b.gradients),
    "first update": lambda a, b: tensors_error(a.first_update, b.first_update),
    "losses": lambda a, b: losses_error(a.losses, b.losses),
    "final weights": lambda a, b: tensors_error(a.total_update, b.total_update),
}


def judge(
    name: str, actual: Run, expected: Run, finer: Run, tolerances: dict[str, float]
) -> Iterator[Finding]:
    """Yields a finding for each tolerance. `finer` is PyTorch's run in a higher precision."""
    for quantity, tolerance in tolerances.items():
        measure = MEASURES[quantity]
        yield judged(name, quantity, tolerance, measure(actual, expected), measure(expected, finer))


def compare(
    reprise: Reprise, name: str, size: int, steps: int, *, bfloat16: bool
) -> Iterator[Finding]:
    """Yields the findings of one workload."""
    torch.manual_seed(0)
    work = WORKLOADS[name]()
    rate = calm(work)
    batches = learnable_batches(work, size, steps)
    start = weights_of(work.model)

    actual = train_in_reprise(reprise, name, start, batches, f"--rate={rate}")
    single = train_in_pytorch(work, rate, batches, reprise.device, torch.float32)
    double = train_in_pytorch(work, rate, batches, reprise.device, torch.float64)
    tolerances = KINKED_TOLERANCES if has_kinks(work.model) else SMOOTH_TOLERANCES
    yield from judge(name, actual, single, double, tolerances)
    if bfloat16:
        actual = train_in_reprise(reprise, name, start, batches, f"--rate={rate}", "--bfloat16")
        mixed = train_in_pytorch(work, rate, batches, reprise.device, torch.bfloat16)
        yield from judge(f"{name} bfloat16", actual, mixed, single, BFLOAT16_TOLERANCES)


def main() -> None:
    """Runs the command line."""
    parser = make_parser("training", __doc__)
    parser.add_argument("workloads", nargs="*", default=USUAL_WORKLOADS, metavar="WORKLOAD")
    parser.add_argument("--batch", type=int)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--bfloat16", action="store_true")
    options = parser.parse_intermixed_args()
    if unknown := set(options.workloads) - WORKLOADS.keys():
        parser.error(f"there is no workload {min(unknown)}: choose from {', '.join(WORKLOADS)}")
    if options.steps < 2:
        parser.error("--steps must be at least 2, for the loss to move")
    if options.batch is not None and options.batch < 1:
        parser.error("--batch must be at least 1")
    if options.bfloat16 and options.device != "cuda":
        parser.error("--bfloat16 needs --device cuda")

    use_full_float32()
    reprise = Reprise(options.program, options.device)
    sizes = {name: options.batch or BATCH_SIZES[name] for name in options.workloads}
    report(
        finding
        for name, size in sizes.items()
        for finding in compare(reprise, name, size, options.steps, bfloat16=options.bfloat16)
    )


if __name__ == "__main__":
    main()
