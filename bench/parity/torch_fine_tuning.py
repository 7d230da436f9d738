#!/usr/bin/env python3
"""Fine-tunes the published GPT-2 and ResNet-18 under the Reprise backend, beside eager PyTorch.

The models are unchanged and in training mode, so dropout and batch norm are at work. The exit
status is 1 if a loss or a gradient differs, if a product, convolution or attention stays in
PyTorch, or if the ops in Reprise are worth less than 95% of eager's time.
"""

import argparse
import copy
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModelForCausalLM, AutoTokenizer

import reprise.torch

GPT2 = "openai-community/gpt2"
RESNET18 = "timm/resnet18.a1_in1k"

MAX_LOSS_ERROR = 1e-4
MAX_GRADIENT_ERROR = 1e-2
MIN_SHARE = 0.95
HEAVY_OPS = ("mm", "mv", "dot", "conv", "attention")


@dataclass(frozen=True)
class Task:
    """A model, and the loss of a model like it on the batch of a given step."""

    model: nn.Module
    loss: Callable[[Any, int], Tensor]


def gpt2(options: argparse.Namespace) -> Task:
    """Returns GPT-2, which learns this project's guide."""
    text = (Path(__file__).parents[2] / "docs/guide.md").read_text()
    tokens = torch.tensor(AutoTokenizer.from_pretrained(GPT2)(text, verbose=False).input_ids)
    places = torch.arange(options.steps * options.batch * options.length) % len(tokens)
    batches = tokens[places].view(options.steps, options.batch, -1).to(options.device)
    # The masks that eager's fused attention draws on a GPU cannot be drawn by anything else.
    changes = {"attn_pdrop": 0.0} if options.device == "cuda" else {}
    model: Any = AutoModelForCausalLM.from_pretrained(GPT2, dtype=torch.float32, **changes)
    return Task(model, lambda call, step: call(batches[step], labels=batches[step]).loss)


def resnet18(options: argparse.Namespace) -> Task:
    """Returns ResNet-18, which learns random images and labels."""
    images = torch.randn(options.steps, options.batch, 3, 224, 224, device=options.device)
    labels = torch.randint(1000, images.shape[:2], device=options.device)
    model = timm.create_model(f"hf-hub:{RESNET18}", pretrained=True)
    return Task(
        model, lambda call, step: functional.cross_entropy(call(images[step]), labels[step])
    )


def forward_and_backward(task: Task, call: Any, step: int) -> float:
    """Returns the loss, and leaves the gradients in the parameters."""
    torch.manual_seed(step)
    call.zero_grad()
    loss = task.loss(call, step)
    torch.autograd.backward(loss)
    return float(loss.item())


def gradient_error(ours: nn.Module, theirs: nn.Module) -> float:
    """Returns the largest relative error, in the Euclidean norm, of any parameter's gradient."""
    pairs: Any = zip(ours.parameters(), theirs.parameters(), strict=True)
    return float(torch.stack([(a.grad - b.grad).norm() / b.grad.norm() for a, b in pairs]).max())


def share_of_eager_time(task: Task, coverage: reprise.torch.Coverage, device: str) -> float:
    """Returns the share of eager's time in ATen ops of which no call stays in PyTorch."""
    left = {fallback.op for fallback in coverage.fallbacks}
    if "aten::native_dropout" in left:
        # Eager's name for the part that stays in PyTorch, on the CPU.
        left.add("aten::bernoulli_")
    with torch.profiler.profile() as profiler:
        forward_and_backward(task, task.model, 0)
    total = outside = 0.0
    for event in profiler.events() or []:
        if event.name.startswith("aten::"):
            time = event.self_device_time_total if device == "cuda" else event.self_cpu_time_total
            total += time
            caller = event
            while caller is not None and caller.name not in left:
                caller = caller.cpu_parent
            outside += 0 if caller is None else time
    return 1 - outside / total


def check(name: str, task: Task, options: argparse.Namespace) -> bool:
    """Trains both sides, each with its own optimizer, and prints how they compare."""
    eager = task.model.to(options.device).train()
    twin = copy.deepcopy(eager)
    compiled = torch.compile(twin, backend="reprise")
    optimizers = [torch.optim.SGD(model.parameters(), lr=1e-4) for model in (eager, twin)]
    agrees = True
    print(f"{name}\nstep  eager loss  Reprise loss  largest error of a gradient")
    with reprise.torch.coverage() as coverage:
        for step in range(options.steps):
            expected, loss = (forward_and_backward(task, call, step) for call in (eager, compiled))
            error = gradient_error(twin, eager)
            print(f"{step:4}  {expected:10.6f}  {loss:12.6f}  {error:.1e}", flush=True)
            agrees &= abs(loss / expected - 1) < MAX_LOSS_ERROR and error < MAX_GRADIENT_ERROR
            for optimizer in optimizers:
                optimizer.step()
    share = share_of_eager_time(task, coverage, options.device)
    print(f"{coverage}\nThe ops in Reprise take {share:.1%} of eager's time.\n")
    heavy = [call for call in coverage.fallbacks if any(op in call.op for op in HEAVY_OPS)]
    return agrees and not heavy and share >= MIN_SHARE


def main() -> int:
    """Runs the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--length", type=int, default=64, help="of GPT-2's sequences")
    options = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False
    torch.manual_seed(0)
    passed = [
        check(name, task(options), options) for name, task in [(GPT2, gpt2), (RESNET18, resnet18)]
    ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
