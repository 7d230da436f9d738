"""Matrix products, convolutions and attention."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch

import reprise as rp
from reprise.torch import _keyed as keyed
from reprise.torch import _twins as twins
from reprise.torch._lowerings.pooling import pair
from reprise.torch._lowerings.reductions import softmax_or_zeros
from reprise.torch._lowerings.registry import Call, gradients_of, lowers, require, to, wide, without_repeats
from reprise.torch._masks import SWAMPING_MASK

aten = torch.ops.aten

_PLAIN = (aten.mm.default, aten.bmm.default, aten.mv.default, aten.dot.default)
_WITH_ADDEND = (aten.addmm.default, aten.baddbmm.default, aten.addmv.default)
_ATTENTION = (
    *(twins.attention, twins.BACKWARD[twins.attention]),
    *(keyed.attention, keyed.attention_backward),
)

# The ops that follow PyTorch's switch of TF32 for cuBLAS, and those that follow cuDNN's.
PRODUCTS = frozenset({*_PLAIN, *_WITH_ADDEND, *_ATTENTION})
CONVOLUTIONS = frozenset({aten.convolution.default, aten.convolution_backward.default})


@lowers(*_PLAIN)
def _matmul(_: Call, a: rp.Tensor, b: rp.Tensor) -> rp.Tensor:
    return rp.matmul(a, b)


@lowers(*_WITH_ADDEND)
def _add_product(
    call: Call, addend: rp.Tensor, a: rp.Tensor, b: rp.Tensor, beta: float, alpha: float
) -> rp.Tensor:
    require(addend.dtype == a.dtype == b.dtype, "its operands differ in dtype")
    require(max(abs(alpha), abs(beta)) <= torch.finfo(torch.float32).max, "a factor overflows")
    if alpha == beta == 1 and len(b.shape) == 2 and addend.shape == b.shape[1:]:
        return rp.linear(a, rp.transpose(b), addend)
    product = wide(rp.matmul(a, b)) * alpha
    # With a beta of zero, PyTorch does not read the addend, which may hold NaN.
    return to(product if beta == 0 else product + wide(addend) * beta, call.dtype)


@lowers(aten.convolution.default)
def _convolution(
    _: Call, x: rp.Tensor, weight: rp.Tensor, bias: rp.Tensor | None, *options: Any
) -> rp.Tensor:
    stride, padding, dilation, transposed, output_padding, groups = options
    sizes = {"stride": stride, "padding": padding, "dilation": dilation}
    if transposed:
        sizes["output_padding"] = output_padding
    if len(x.shape) == 3:
        in_1d = rp.conv_transpose1d if transposed else rp.conv1d
        return in_1d(x, weight, bias, groups=groups, **{key: v[0] for key, v in sizes.items()})
    if len(x.shape) == 5:
        is_plain = not transposed and groups == 1 and not any(padding) and set(dilation) == {1}
        are_apart = weight.shape[2:] in (x.shape[2:], (*stride, *stride, *stride)[:3])
        require(is_plain and are_apart, "in 3-D, Reprise convolves only patches that lie side by side")
        return _embed_patches(x, weight, bias)
    require(len(x.shape) == 4, "Reprise has no convolution of so many axes")
    in_2d = rp.conv_transpose2d if transposed else rp.conv2d
    return in_2d(x, weight, bias, groups=groups, **{key: pair(v) for key, v in sizes.items()})


def _embed_patches(x: rp.Tensor, weight: rp.Tensor, bias: rp.Tensor | None) -> rp.Tensor:
    """A convolution in 3-D whose stride is its kernel is one matmul."""
    batch, channels, *sizes = x.shape
    kernel = weight.shape[2:]
    counts = [size // side for size, side in zip(sizes, kernel, strict=True)]
    used = x[(..., *(slice(count * side) for count, side in zip(counts, kernel, strict=True)))]
    cut = rp.reshape(used, (batch, channels, *itertools.chain(*zip(counts, kernel, strict=True))))
    width = math.prod(weight.shape[1:])
    patches = rp.reshape(rp.permute(cut, [0, 2, 4, 6, 1, 3, 5, 7]), (batch, *counts, width))
    embedded = rp.linear(patches, rp.reshape(weight, (weight.shape[0], width)), bias)
    return rp.permute(embedded, [0, 4, 1, 2, 3])


@lowers(aten.convolution_backward.default)
def _convolution_backward(
    call: Call, gradient: rp.Tensor, x: rp.Tensor, weight: rp.Tensor, _: Any, *options: Any
) -> list[rp.Tensor | None]:
    def forward(x: rp.Tensor, weight: rp.Tensor) -> rp.Tensor:
        return _convolution(call, x, weight, None, *options[:-1])

    of_bias = rp.sum(gradient, axes=[0, *range(2, len(x.shape))]) if call.uses(2) else None
    return [*gradients_of(forward, [x, weight], [call.uses(0), call.uses(1)], gradient), of_bias]


@lowers(twins.attention)
def _attention(
    call: Call,
    query: rp.Tensor,
    key: rp.Tensor,
    value: rp.Tensor,
    mask: rp.Tensor | None,
    causal: bool,
    scale: float | None,
    keep: rp.Tensor | None,
    probability: float,
    mask_may_swamp: bool = True,
) -> rp.Tensor:
    if keep is not None:
        weights = _attention_weights(call, query, key, mask, causal, scale)
        weights = weights * keep * twins.scale_of_kept(probability)
        return rp.matmul(to(weights, value.dtype), _for_each_head(value, query.shape[1]))
    return _attend(query, key, value, mask, causal, scale, 0, mask_may_swamp, call.uses(3))


def _attend(
    query: rp.Tensor,
    key: rp.Tensor,
    value: rp.Tensor,
    mask: rp.Tensor | None,
    causal: bool,
    scale: float | None,
    dropout: float,
    mask_may_swamp: bool,
    is_mask_learned: bool,
) -> rp.Tensor:
    if mask is not None and not is_mask_learned:  # A gradient for the mask needs all of it.
        mask = without_repeats(mask)
    if mask is not None and mask_may_swamp:
        # PyTorch weighs all keys of such a row alike. Reprise would shift the mask back to zero.
        largest = rp.max(without_repeats(rp.stop_gradient(mask)), axes=[-1], keep_axes=True)
        query = rp.where(rp.less(largest, SWAMPING_MASK), 0, query)
    return rp.attention(query, key, value, causal=causal, mask=mask, dropout=dropout, scale=scale)


def _tracked_for_dropout(args: Sequence[Any]) -> list[bool]:
    """Returns the operands that are tracked, forward and backward, whichever gradients are wanted.

    Reprise picks its kernel by them, and each kernel drops other weights.
    """
    *_, is_mask_learned, _, _ = args
    return [True, True, True, is_mask_learned]


def _attend_with_key(*args: Any) -> rp.Tensor:
    with rp.KeyedDraws(*args[-2:]):
        return _attend(*args[:-2])


@lowers(keyed.attention)
def _attention_with_dropout(_: Call, *args: Any) -> rp.Tensor:
    """Takes the arguments of `_attend`, a key and a number."""
    tracked = _tracked_for_dropout(args)
    operands = (rp.track_gradient(x) if tracks else x for x, tracks in zip(args, tracked, strict=False))
    return rp.stop_gradient(_attend_with_key(*operands, *args[len(tracked) :]))


@lowers(keyed.attention_backward)
def _attention_with_dropout_backward(
    _: Call, gradient: rp.Tensor, wanted: Sequence[bool], *args: Any
) -> list[rp.Tensor | None]:
    return gradients_of(_attend_with_key, args, _tracked_for_dropout(args), gradient)


def _attention_weights(
    call: Call,
    query: rp.Tensor,
    key: rp.Tensor,
    mask: rp.Tensor | None,
    causal: bool,
    scale: float | None,
) -> rp.Tensor:
    scaled = query * (query.shape[-1] ** -0.5 if scale is None else scale)
    scores = wide(rp.matmul(scaled, rp.transpose(_for_each_head(key, query.shape[1]))))
    if mask is not None:
        scores = scores + mask
    if causal:
        past = rp.tril(rp.full(call.device, scores.shape[2:], 1, rp.DType.boolean))
        scores = rp.where(past, scores, -math.inf)
    return rp.softmax(scores) if mask is None else softmax_or_zeros(scores, -1)


def _for_each_head(x: rp.Tensor, heads: int) -> rp.Tensor:
    batch, groups, *rest = x.shape
    shared = rp.reshape(x, (batch, groups, 1, *rest))
    repeated = rp.broadcast_to(shared, (batch, groups, heads // max(groups, 1), *rest))
    return rp.reshape(repeated, (batch, heads, *rest))
