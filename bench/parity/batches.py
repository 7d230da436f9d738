"""Seeded data that a model learns from within a few steps, so that its loss moves."""

import copy

import torch
from torch import Tensor, nn
from workloads import Workload, channels_last

Batch = tuple[Tensor, Tensor]

# Few enough that each comes up many times in a short run.
MOST_TOKENS = 256
MOST_CLASSES = 10

CANDIDATE_BATCHES = 48


def has_kinks(model: nn.Module) -> bool:
    """Whether its gradient jumps somewhere, so that one rounding can move it by far more."""
    return any(isinstance(layer, nn.ReLU | nn.MaxPool2d) for layer in model.modules())


def distance_from_kinks(model: nn.Module, inputs: Tensor) -> float:
    """Returns the least change of an activation that would switch a ReLU or a pooling's choice."""
    distances: list[float] = []

    def observe(layer: nn.Module, operands: tuple[Tensor]) -> None:
        (x,) = operands
        if isinstance(layer, nn.ReLU):
            distances.append(x.abs().min().item())
        elif isinstance(layer, nn.MaxPool2d):
            planes = x.reshape(-1, 1, *x.shape[2:])
            windows = nn.functional.unfold(
                planes, layer.kernel_size, 1, layer.padding, layer.stride
            )
            best, second = windows.topk(2, dim=1).values.unbind(1)
            # The pooling follows a ReLU, whose zeros pass no gradient whichever one is chosen.
            distances.append((best - second)[best > 0].min().item())

    hooks = [layer.register_forward_pre_hook(observe) for layer in model.modules()]
    with torch.no_grad():
        model(inputs)
    for hook in hooks:
        hook.remove()
    return min(distances)


def learnable_batches(work: Workload, size: int, count: int) -> list[Batch]:
    """Returns `count` different batches of `size` examples, on the CPU."""
    example = work.input_shape[1:]
    if work.is_text:
        successor = torch.randperm(min(work.classes, MOST_TOKENS))
        all_ids = torch.randint(len(successor), (count, size, *example))
        return [(ids, successor[ids].flatten()) for ids in all_ids]

    patterns = torch.randn(min(work.classes, MOST_CLASSES), *example)

    def draw() -> Batch:
        # The same mix of classes in every batch keeps the batch norms' statistics steady.
        labels = torch.randperm(size) % len(patterns)
        return channels_last(patterns[labels] + torch.randn(size, *example)), labels

    # Among a million activations one is usually within rounding of a kink, and two correct programs
    # then differ by about 1e-3 in their gradients. The first step is held to much less than that,
    # so it gets the batch that stays farthest from any. The copy takes the batch norms' updates.
    model = copy.deepcopy(work.model)
    candidates = (draw() for _ in range(CANDIDATE_BATCHES))
    first = max(candidates, key=lambda batch: distance_from_kinks(model, batch[0]))
    return [first, *(draw() for _ in range(count - 1))]
