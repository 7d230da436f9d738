"""PyTorch's optimizers, computed in float32 as its fused kernels do.

Each takes a weight, its state, its gradient, a flag that keeps the old values, and scalars.
"""

from collections.abc import Sequence
from typing import Any

import reprise as rp
from reprise.torch import _updates as updates
from reprise.torch._lowerings.registry import Call, lowers, to, wide

Tensors = Sequence[rp.Tensor]


def _commit(places: Tensors, values: Tensors, skips: rp.Tensor | None) -> None:
    for place, value in zip(places, values, strict=True):
        new = to(value, place.dtype)
        rp.assign(place, new if skips is None else rp.where(skips, place, new))


@lowers(updates.adam)
def _adam(
    _: Call,
    weight: rp.Tensor,
    state: Tensors,
    gradient: rp.Tensor,
    skips: rp.Tensor | None,
    scalars: Sequence[Any],
    maximizes: bool,
    is_decoupled: bool,
) -> rp.Tensor:
    decay, fresh1, beta2, fresh2, epsilon, step_sizes, corrections, row = scalars
    step_size, correction = step_sizes[row, 0], corrections[row, 0]
    old, slope = wide(weight), -wide(gradient) if maximizes else wide(gradient)
    if not is_decoupled:
        slope = slope + decay * old
    mean, variance, *largest = map(wide, state)
    mean = mean + fresh1 * (slope - mean)
    variance = beta2 * variance + fresh2 * slope * slope
    largest = [rp.maximum(x, variance) for x in largest]
    deviation = rp.sqrt(largest[0] if largest else variance) / correction + epsilon
    new = (old * decay if is_decoupled else old) - step_size * mean / deviation
    _commit([*state, weight], [mean, variance, *largest, new], skips)
    return weight


@lowers(updates.sgd)
def _sgd(
    _: Call,
    weight: rp.Tensor,
    state: Tensors,
    gradient: rp.Tensor,
    skips: rp.Tensor | None,
    scalars: Tensors,
    maximizes: bool,
    is_nesterov: bool,
) -> rp.Tensor:
    rate, decay, momentum, fresh = scalars
    slope = (-wide(gradient) if maximizes else wide(gradient)) + decay * wide(weight)
    velocities = [momentum * wide(x) + fresh * slope for x in state]
    if velocities:
        slope = slope + momentum * velocities[0] if is_nesterov else velocities[0]
    _commit([*state, weight], [*velocities, wide(weight) - rate * slope], skips)
    return weight


@lowers(updates.total_norm)
def _total_norm(_: Call, tensors: Tensors) -> rp.Tensor:
    return rp.total_norm(tensors)


@lowers(updates.has_bad_index)
def _has_bad_index(call: Call, _: Any) -> rp.Tensor:
    return rp.not_equal(rp.bad_index_flag(call.device), 0)
