"""The ATen ops that are traced as simpler ones. No random op is: that would change its numbers."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions

from reprise.torch import _fast_paths

aten = torch.ops.aten

_BY_PYTORCH = """
    _reshape_alias _softmax_backward_data _unsafe_view addcdiv addcmul binary_cross_entropy
    binary_cross_entropy_backward binary_cross_entropy_with_logits celu detach elu elu_backward glu
    glu_backward hardsigmoid hardsigmoid_backward hardswish hardswish_backward hardtanh
    hardtanh_backward huber_loss huber_loss_backward isinf leaky_relu_backward lerp
    linalg_vector_norm log_sigmoid_backward log_sigmoid_forward logsumexp mish mish_backward
    mse_loss mse_loss_backward nan_to_num pixel_shuffle pixel_unshuffle sigmoid_backward
    silu_backward smooth_l1_loss smooth_l1_loss_backward softplus softplus_backward tanh_backward
    _prelu_kernel _prelu_kernel_backward
"""


# The views below become ones that the partitioner knows to be views, each with one result.


def _transpose(x: Tensor, first: int, second: int) -> Tensor:
    axes = list(range(x.dim()))
    if axes:
        axes[first], axes[second] = axes[second], axes[first]
    return x.permute(axes)


def _split_with_sizes(x: Tensor, sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [aten.slice(x, dim, begin, end) for begin, end in bounds]


def _split(x: Tensor, size: int, dim: int = 0) -> list[Tensor]:
    length = x.shape[dim]
    count = int((length + size - 1) // size) if length > 0 else 1
    return _split_with_sizes(x, [size] * (count - 1) + [length - size * (count - 1)], dim)


def _unbind(x: Tensor, dim: int = 0) -> list[Tensor]:
    return [x.select(dim, index) for index in range(x.shape[dim])]


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Returns the table for AOTAutograd."""
    return {
        **get_decompositions([getattr(aten, name) for name in _BY_PYTORCH.split()]),
        aten._native_multi_head_attention.default: _fast_paths.multi_head_attention,
        aten._transformer_encoder_layer_fwd.default: _fast_paths.encoder_layer,
        aten.transpose.int: _transpose,
        aten.split_with_sizes.default: _split_with_sizes,
        aten.unsafe_split_with_sizes.default: _split_with_sizes,
        aten.split.Tensor: _split,
        aten.unsafe_split.Tensor: _split,
        aten.unbind.int: _unbind,
    }
