"""The ops that this backend puts into graphs, as PyTorch runs them where Reprise cannot.

A twin has one result and saves nothing, so its forward and its backward can run on either side.
The operands that have gradients come first, in the order of ATen's backward op.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from reprise.torch._private import PrivateOps

aten = torch.ops.aten

Twin = Callable[..., Any]


def layer_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, axes: int, epsilon: float
) -> Tensor:
    return functional.layer_norm(x, x.shape[-axes:], weight, bias, epsilon)


def rms_norm(x: Tensor, weight: Tensor | None, axes: int, epsilon: float | None) -> Tensor:
    return torch.rms_norm(x, x.shape[-axes:], weight, epsilon)


def group_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, groups: int, epsilon: float
) -> Tensor:
    return torch.group_norm(x, groups, weight, bias, epsilon)


def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    epsilon: float,
) -> Tensor:
    """Uses the given statistics, or else the batch's own. It changes none."""
    return torch.native_batch_norm(x, weight, bias, mean, variance, mean is None, 0, epsilon)[0]


def max_pool2d(x: Tensor, *options: Any) -> Tensor:
    return torch.max_pool2d(x, *options)


def cross_entropy(
    logits: Tensor, labels: Tensor, reduction: int, ignore_index: int, dtype: torch.dtype
) -> Tensor:
    loss: Tensor = aten.cross_entropy_loss(logits.to(dtype), labels, None, reduction, ignore_index)
    return loss


def dropout(x: Tensor, keep: Tensor, probability: float) -> Tensor:
    """Applies a mask that was drawn already."""
    return x * keep * scale_of_kept(probability)


def scale_of_kept(probability: float) -> float:
    return 1 / (1 - probability) if probability < 1 else 0


def empty_scores(query: Tensor, key: Tensor) -> Tensor:
    """Gives the dropout of attention its shape."""
    return query.new_empty((*query.shape[:-1], key.shape[-2]))


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    causal: bool,
    scale: float | None,
    keep: Tensor | None,
    probability: float,
    mask_may_swamp: bool = True,
) -> Tensor:
    """`mask` is added to the scores, and `keep` is the mask of the weights' dropout.

    `mask_may_swamp` is false for a mask that is known to have no huge finite number.
    """
    key, value = (
        x.repeat_interleave(query.shape[1] // max(x.shape[1], 1), 1) for x in (key, value)
    )
    scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = scores + mask
    if causal:
        scores = scores.where(torch.ones_like(scores, dtype=torch.bool).tril(), -math.inf)
    weights: Tensor = PrivateOps.safe_softmax(scores, -1).to(value.dtype)
    return (weights if keep is None else dropout(weights, keep, probability)) @ value


def _backward_of(twin: Twin) -> Twin:
    def backward(gradient: Tensor, wanted: Sequence[bool], *args: Any) -> list[Tensor | None]:
        operands = list(args)
        indices = [index for index, is_wanted in enumerate(wanted) if is_wanted]
        for index in indices:
            operands[index] = operands[index].detach().requires_grad_()
        with torch.set_grad_enabled(True):
            found = iter(
                torch.autograd.grad(twin(*operands), [operands[i] for i in indices], gradient)
            )
        return [next(found) if is_wanted else None for is_wanted in wanted]

    backward.__name__ = backward.__qualname__ = f"{twin.__name__}_backward"
    return backward


# Each takes the result's gradient, a flag for each gradient that it may return, and the twin's
# own arguments.
BACKWARD: dict[Twin, Twin] = {
    twin: _backward_of(twin)
    for twin in (layer_norm, rms_norm, group_norm, batch_norm, max_pool2d, cross_entropy, attention)
}

TWINS = frozenset({dropout, *BACKWARD, *BACKWARD.values()})
