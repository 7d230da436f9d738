"""A weight that is kept as a direction and a length."""

import reprise as rp
from reprise.torch._forms import DTYPES, known_form
from reprise.torch._lowerings.registry import Call, lowers, require, to, wide
from reprise.torch._nodes import picks
from reprise.torch._private import PrivateOps


def _sum_of_slices(x: rp.Tensor, axis: int) -> rp.Tensor:
    others = [other for other in range(len(x.shape)) if other != axis]
    return rp.sum(x, axes=others, keep_axes=True) if others else x


@lowers(PrivateOps.weight_norm)
def _weight_norm(call: Call, direction: rp.Tensor, length: rp.Tensor, axis: int) -> list[rp.Tensor]:
    norm = rp.sqrt(_sum_of_slices(wide(direction) * wide(direction), axis))
    require(length.shape == norm.shape, "it has not one length for each slice")
    weight = to(wide(direction) * (wide(length) / norm), direction.dtype)
    return [weight, *(to(norm, DTYPES[known_form(pick).dtype]) for pick in picks(call.node, 1)[:1])]


@lowers(PrivateOps.weight_norm_backward)
def _weight_norm_backward(
    _: Call,
    gradient: rp.Tensor,
    direction: rp.Tensor,
    length: rp.Tensor,
    norm: rp.Tensor,
    axis: int,
) -> list[rp.Tensor]:
    of_length = _sum_of_slices(wide(gradient) * wide(direction), axis) / wide(norm)
    require(length.shape == of_length.shape, "it has not one length for each slice")
    across = wide(gradient) - wide(direction) * (of_length / wide(norm))
    return [to(across * (wide(length) / wide(norm)), direction.dtype), to(of_length, length.dtype)]
