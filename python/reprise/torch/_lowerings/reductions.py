"""Ops along axes."""

import math
from typing import Any

import torch

import reprise as rp
from reprise.torch._lowerings.registry import Call, is_floating, lowers, require, to, wide
from reprise.torch._private import PrivateOps

aten = torch.ops.aten

Axes = list[int] | None


def _in_result_dtype(call: Call, x: rp.Tensor) -> rp.Tensor:
    """PyTorch casts before it adds."""
    require(call.dtype != rp.DType.uint8 or not is_floating(x.dtype), "it casts to bytes")
    return to(x, call.dtype)


@lowers(aten.sum.dim_IntList)
def _sum(call: Call, x: rp.Tensor, axes: Axes, keep: bool, *_: Any) -> rp.Tensor:
    return to(rp.sum(_in_result_dtype(call, x), axes=axes or [], keep_axes=keep), call.dtype)


@lowers(aten.sum.default)
def _sum_all(call: Call, x: rp.Tensor, *_: Any) -> rp.Tensor:
    return _sum(call, x, None, False)


@lowers(aten.mean.dim)
def _mean(call: Call, x: rp.Tensor, axes: Axes, keep: bool, *_: Any) -> rp.Tensor:
    return rp.mean(to(x, call.dtype), axes=axes or [], keep_axes=keep)


@lowers(aten.mean.default)
def _mean_all(call: Call, x: rp.Tensor, *_: Any) -> rp.Tensor:
    return _mean(call, x, None, False)


@lowers(aten.var.correction)
def _variance(_: Call, x: rp.Tensor, axes: Axes, correction: float | None, keep: bool) -> rp.Tensor:
    correction = 1 if correction is None else correction
    return rp.variance(x, axes=axes or [], keep_axes=keep, correction=correction)


@lowers(aten.std.correction)
def _deviation(call: Call, x: rp.Tensor, *options: Any) -> rp.Tensor:
    return to(rp.sqrt(_variance(call, wide(x), *options)), call.dtype)


@lowers(aten.var_mean.correction)
def _variance_and_mean(
    call: Call, x: rp.Tensor, axes: Axes, correction: float | None, keep: bool
) -> list[rp.Tensor]:
    return [_variance(call, x, axes, correction, keep), rp.mean(x, axes=axes or [], keep_axes=keep)]


@lowers(aten.amax.default, aten.max.default)
def _largest(_: Call, x: rp.Tensor, axes: Axes = None, keep: bool = False) -> rp.Tensor:
    return rp.max(x, axes=axes or [], keep_axes=keep)


@lowers(aten.amin.default, aten.min.default)
def _smallest(_: Call, x: rp.Tensor, axes: Axes = None, keep: bool = False) -> rp.Tensor:
    return rp.min(x, axes=axes or [], keep_axes=keep)


@lowers(aten.argmax.default)
def _argmax(_: Call, x: rp.Tensor, axis: int | None, keep: bool) -> rp.Tensor:
    return rp.argmax(x, axes=[] if axis is None else [axis], keep_axes=keep)


@lowers(aten.argmin.default)
def _argmin(_: Call, x: rp.Tensor, axis: int | None, keep: bool) -> rp.Tensor:
    return rp.argmin(x, axes=[] if axis is None else [axis], keep_axes=keep)


@lowers(aten.max.dim)
def _largest_and_where(call: Call, x: rp.Tensor, axis: int, keep: bool) -> list[rp.Tensor]:
    return [_largest(call, x, [axis], keep), _argmax(call, x, axis, keep)]


@lowers(aten.min.dim)
def _smallest_and_where(call: Call, x: rp.Tensor, axis: int, keep: bool) -> list[rp.Tensor]:
    return [_smallest(call, x, [axis], keep), _argmin(call, x, axis, keep)]


@lowers(aten.any.default, aten.any.dim)
def _any(call: Call, x: rp.Tensor, axis: int | None = None, keep: bool = False) -> rp.Tensor:
    return to(
        _largest(call, rp.not_equal(x, 0), None if axis is None else [axis], keep), call.dtype
    )


@lowers(aten.all.default, aten.all.dim)
def _all(call: Call, x: rp.Tensor, axis: int | None = None, keep: bool = False) -> rp.Tensor:
    return to(rp.logical_not(_any(call, rp.logical_not(x), axis, keep)), call.dtype)


@lowers(aten.cumsum.default)
def _cumsum(call: Call, x: rp.Tensor, axis: int, *_: Any) -> rp.Tensor:
    return to(rp.cumsum(_in_result_dtype(call, x), axis), call.dtype)


@lowers(PrivateOps.softmax)
def _softmax(call: Call, x: rp.Tensor, axis: int, *_: Any) -> rp.Tensor:
    return rp.softmax(to(x, call.dtype), axis)


@lowers(PrivateOps.safe_softmax)
def _safe_softmax(call: Call, x: rp.Tensor, axis: int, *_: Any) -> rp.Tensor:
    return softmax_or_zeros(to(x, call.dtype), axis)


def softmax_or_zeros(x: rp.Tensor, axis: int) -> rp.Tensor:
    """A row that is all -inf gives zeros, and so does its gradient."""
    is_empty = rp.equal(rp.max(rp.stop_gradient(x), axes=[axis], keep_axes=True), -math.inf)
    return rp.where(is_empty, 0, rp.softmax(rp.where(is_empty, 0, x), axis))


@lowers(PrivateOps.softmax_backward)
def _softmax_backward(
    call: Call, gradient: rp.Tensor, result: rp.Tensor, axis: int, *_: Any
) -> rp.Tensor:
    require(gradient.dtype == result.dtype, "its operands differ in dtype")
    return to(rp.softmax_gradient(result, gradient, axis), call.dtype)


@lowers(PrivateOps.log_softmax)
def _log_softmax(call: Call, x: rp.Tensor, axis: int, *_: Any) -> rp.Tensor:
    return rp.log_softmax(to(x, call.dtype), axis)


@lowers(PrivateOps.log_softmax_backward)
def _log_softmax_backward(
    call: Call, gradient: rp.Tensor, result: rp.Tensor, axis: int, *_: Any
) -> rp.Tensor:
    total = rp.sum(wide(gradient), axes=[axis], keep_axes=True)
    return to(wide(gradient) - rp.exp(wide(result)) * total, call.dtype)
