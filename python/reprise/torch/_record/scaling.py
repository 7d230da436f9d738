"""The two kernels of `GradScaler`, in ops that fuse with their neighbours."""

from collections.abc import Sequence

import torch
from torch import Tensor


def check_and_unscale(gradients: Sequence[Tensor], found: Tensor, inverse_scale: Tensor) -> None:
    # Zero times an infinity or NaN is NaN, and a sum of zeros does not overflow.
    total = torch.stack([(gradient.float() * 0).sum() for gradient in gradients]).sum()
    found.copy_(torch.where(total == 0, found, 1.0))
    for gradient in gradients:
        gradient.mul_(inverse_scale.reshape(()))


def update_scale(
    scale: Tensor, streak: Tensor, found: Tensor, growth: float, backoff: float, interval: int
) -> Tensor:
    overflows, successes = found.reshape(scale.shape) != 0, streak + 1
    grows = (successes == interval) & ~overflows
    grown = scale * growth
    kept = torch.where(grows & torch.isfinite(grown), grown, scale)
    scale.copy_(torch.where(overflows, scale * backoff, kept))
    streak.copy_(torch.where(overflows | grows, 0, successes))
    return scale
