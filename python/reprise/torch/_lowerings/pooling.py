"""Pooling of images."""

from typing import Any

import torch

import reprise as rp
from reprise.torch import _twins as twins
from reprise.torch._lowerings.registry import Call, gradients_of, lowers, require
from reprise.torch._private import PrivateOps

aten = torch.ops.aten


def pair(sizes: list[int] | int) -> tuple[int, int]:
    """ATen lets one number stand for the height and the width."""
    return (sizes, sizes) if isinstance(sizes, int) else (sizes[0], sizes[-1])


def _window(kernel: list[int], stride: list[int], padding: list[int], ceil_mode: bool) -> Any:
    return {
        "kernel": pair(kernel),
        "stride": pair(stride or kernel),
        "padding": pair(padding),
        "ceil_mode": ceil_mode,
    }


@lowers(twins.max_pool2d)
def _max_pool(_: Call, x: rp.Tensor, *options: Any) -> rp.Tensor:
    kernel, stride, padding, dilation, ceil_mode = options
    require(pair(dilation) == (1, 1), "Reprise's pooling has no dilation")
    return rp.max_pool2d(x, **_window(kernel, stride, padding, ceil_mode))


@lowers(aten.max_pool2d_with_indices.default)
def _max_pool_with_indices(call: Call, x: rp.Tensor, *options: Any) -> list[rp.Tensor]:
    return [_max_pool(call, x, *options)]


@lowers(aten.avg_pool2d.default)
def _average_pool(_: Call, x: rp.Tensor, *options: Any) -> rp.Tensor:
    kernel, stride, padding, ceil_mode, counts_padding, divisor = options
    require(divisor is None, "Reprise divides by the size of the window")
    window = _window(kernel, stride, padding, ceil_mode)
    return rp.avg_pool2d(x, **window, count_include_pad=counts_padding)


@lowers(aten.avg_pool2d_backward.default)
def _average_pool_backward(call: Call, gradient: rp.Tensor, x: rp.Tensor, *options: Any) -> Any:
    return gradients_of(lambda y: _average_pool(call, y, *options), [x], [True], gradient)[0]


@lowers(PrivateOps.adaptive_avg_pool2d)
def _adaptive_average_pool(_: Call, x: rp.Tensor, size: list[int]) -> rp.Tensor:
    return rp.adaptive_avg_pool2d(x, pair(size))


@lowers(PrivateOps.adaptive_avg_pool2d_backward)
def _adaptive_average_pool_backward(_: Call, gradient: rp.Tensor, x: rp.Tensor) -> Any:
    size = (gradient.shape[-2], gradient.shape[-1])
    return gradients_of(lambda y: rp.adaptive_avg_pool2d(y, size), [x], [True], gradient)[0]


@lowers(aten.adaptive_max_pool2d.default)
def _adaptive_max_pool(_: Call, x: rp.Tensor, size: list[int]) -> list[rp.Tensor]:
    return [rp.adaptive_max_pool2d(x, pair(size))]
