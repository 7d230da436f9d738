"""The ATen ops that are traced as simpler ones. No random op is, so PyTorch can draw as eager."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from reprise.torch import _fast_paths
from reprise.torch._eager_checks import eager_refusal, small_operand
from reprise.torch._private import PrivateOps, get_decompositions, schema_of

aten = torch.ops.aten

_ARITHMETIC = """
    addcdiv addcmul binary_cross_entropy_backward binary_cross_entropy_with_logits celu elu
    elu_backward glu glu_backward hardsigmoid hardsigmoid_backward hardswish hardswish_backward
    hardtanh huber_loss huber_loss_backward isinf leaky_relu_backward lerp linalg_vector_norm
    log_sigmoid_backward log_sigmoid_forward logsumexp mish mish_backward mse_loss mse_loss_backward
    nan_to_num sigmoid_backward smooth_l1_loss softplus softplus_backward tanh_backward
"""
_PRIVATE_ARITHMETIC = (PrivateOps.prelu, PrivateOps.prelu_backward)
_MOVES = (
    *(aten.detach, aten.pixel_shuffle, aten.pixel_unshuffle),
    *(PrivateOps.reshape_alias, PrivateOps.unsafe_view),
)


def _where_eager_agrees(op: Any, decomposition: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps an op whole for integers, and where its parts would not refuse what it refuses."""
    names = [argument.name for argument in schema_of(op).arguments]
    is_forward = "backward" not in op.name()

    def decompose(*args: Any, **kwargs: Any) -> Any:
        given = {
            name: small_operand(x) if isinstance(x, Tensor) else x
            for name, x in (dict(zip(names, args, strict=False)) | kwargs).items()
        }
        if not args[0].is_floating_point() or (is_forward and eager_refusal(op, given)):
            return NotImplemented
        return decomposition(*args, **kwargs)

    return decompose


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
    ops = [*(getattr(aten, name) for name in _ARITHMETIC.split()), *_PRIVATE_ARITHMETIC]
    return {
        **{op: _where_eager_agrees(op, parts) for op, parts in get_decompositions(ops).items()},
        **get_decompositions(_MOVES),
        PrivateOps.multi_head_attention: _fast_paths.multi_head_attention,
        PrivateOps.encoder_layer: _fast_paths.encoder_layer,
        aten.transpose.int: _transpose,
        aten.split_with_sizes.default: _split_with_sizes,
        aten.unsafe_split_with_sizes.default: _split_with_sizes,
        aten.split.Tensor: _split,
        aten.unsafe_split.Tensor: _split,
        aten.unbind.int: _unbind,
    }
