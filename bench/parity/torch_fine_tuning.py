#!/usr/bin/env python3
"""Fine-tunes the published GPT-2 and ResNet-18 under the Reprise backend, beside eager PyTorch.

The models are unchanged and in training mode, so batch norm and, on the CPU, dropout are at work. A
gradient's error is its distance from that of a third copy in float64. The exit status is 1 if a
loss or a gradient differs from eager's, if a product, convolution or attention stays in PyTorch, or
if the ops in Reprise are worth less than 95% of eager's time.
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
# In float32, eager's own gradients lie nearly this far from those in float64.
MAX_GRADIENT_ERROR = 3e-2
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
    # On a GPU, masks differ between dtypes, and fused attention draws some that nothing else can.
    dropouts = ("attn_pdrop", "embd_pdrop", "resid_pdrop") if options.device == "cuda" else ()
    changes = dict.fromkeys(dropouts, 0.0)
    model: Any = AutoModelForCausalLM.from_pretrained(GPT2, dtype=torch.float32, **changes)

    def loss(call: Any, step: int) -> Any:
        ids = batches[step]
        if call.dtype != torch.float64:
            return call(ids, labels=ids).loss
        # The model's own loss would round the logits to float32.
        return functional.cross_entropy(call(ids).logits[:, :-1].mT, ids[:, 1:])

    return Task(model, loss)


def resnet18(options: argparse.Namespace) -> Task:
    """Returns ResNet-18, which learns random images and labels."""
    images = torch.randn(options.steps, options.batch, 3, 224, 224, device=options.device)
    labels = torch.randint(1000, images.shape[:2], device=options.device)
    model = timm.create_model(f"hf-hub:{RESNET18}", pretrained=True)

    def loss(call: Any, step: int) -> Tensor:
        dtype = next(call.parameters()).dtype
        return functional.cross_entropy(call(images[step].to(dtype)), labels[step])

    return Task(model, loss)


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
    """Trains three copies, each with its own optimizer, and prints how they compare."""
    model = task.model.to(options.device).train()
    eager, exact = copy.deepcopy(model), copy.deepcopy(model).double()
    # With this option, PyTorch draws the masks of dropout as it does for the other two.
    calls = (eager, torch.compile(model, backend="reprise", options={"fallback_random": True}), exact)
    optimizers = [torch.optim.SGD(side.parameters(), lr=1e-4) for side in (eager, model, exact)]
    agrees = True
    print(f"{name}\n| Step | Eager's loss | Reprise's | Eager's gradient error | Reprise's |")
    with reprise.torch.coverage() as coverage:
        for step in range(options.steps):
            expected, loss, _ = (forward_and_backward(task, call, step) for call in calls)
            errors = [gradient_error(side, exact) for side in (eager, model)]
            print(f"| {step} | {expected:.6f} | {loss:.6f} | {errors[0]:.1e} | {errors[1]:.1e} |")
            agrees &= abs(loss / expected - 1) < MAX_LOSS_ERROR
            agrees &= gradient_error(model, eager) < MAX_GRADIENT_ERROR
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
