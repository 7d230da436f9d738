"""Resizing of images by their sizes alone. Other kinds are traced as reads at indices."""

from typing import Any

import torch

import reprise as rp
from reprise.torch._lowerings.registry import Call, gradients_of, lowers, require

aten = torch.ops.aten


def _resize(x: rp.Tensor, size: list[int], *options: Any) -> rp.Tensor:
    """Only the bilinear ops have a flag for the corners before their two scales."""
    require(options[-2:] == (None, None), "it goes by a scale, and not by the sizes")
    if len(options) == 2:
        return rp.resize(x, (size[0], size[1]))
    bilinear = rp.Interpolation.bilinear
    return rp.resize(x, (size[0], size[1]), interpolation=bilinear, align_corners=options[0])


@lowers(aten.upsample_nearest2d.default, aten.upsample_bilinear2d.default)
def _forward(_: Call, x: rp.Tensor, *options: Any) -> rp.Tensor:
    return _resize(x, *options)


@lowers(aten.upsample_nearest2d_backward.default, aten.upsample_bilinear2d_backward.default)
def _backward(call: Call, gradient: rp.Tensor, size: list[int], _: Any, *options: Any) -> Any:
    x = call.device.empty(call.shape, dtype=call.dtype)
    return gradients_of(lambda y: _resize(y, size, *options), [x], [True], gradient)[0]
