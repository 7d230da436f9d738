"""Tensors that are made from numbers."""

from typing import Any

import torch

import reprise as rp
from reprise.torch._lowerings.registry import LOWERINGS, Call, is_floating, lowers, require

aten = torch.ops.aten


def _full(call: Call, value: float) -> rp.Tensor:
    return rp.broadcast_to(rp.full(call.device, [], value, call.dtype), call.shape)


@lowers(aten.zeros.default, aten.zeros_like.default, aten.new_zeros.default, aten.zero.default)
def _zeros(call: Call, *_: Any) -> rp.Tensor:
    return _full(call, 0)


@lowers(
    *(aten.empty.memory_format, aten.empty_like.default, aten.new_empty.default),
    *(aten.empty_strided.default, aten.new_empty_strided.default),
    sees_surroundings=True,
)
def _empty(call: Call, *_: Any) -> rp.Tensor:
    require(call.form.is_packed, "its result has gaps")
    is_used_here = all(user.target in LOWERINGS for user in call.node.users)
    require(is_used_here, "it only allocates, for PyTorch")
    return _full(call, 0)


@lowers(aten.eye.default, aten.eye.m)
def _eye(call: Call, *_: Any) -> rp.Tensor:
    rows, columns = (rp.arange(call.device, size) for size in call.shape)
    return rp.cast(rp.equal(rp.reshape(rows, (call.shape[0], 1)), columns), call.dtype)


@lowers(aten.ones.default, aten.ones_like.default, aten.new_ones.default)
def _ones(call: Call, *_: Any) -> rp.Tensor:
    return _full(call, 1)


@lowers(aten.scalar_tensor.default)
def _scalar(call: Call, value: float, *_: Any) -> rp.Tensor:
    return _full(call, value)


@lowers(aten.full.default, aten.full_like.default, aten.fill.Scalar)
def _filled(call: Call, _: Any, value: float, *options: Any) -> rp.Tensor:
    return _full(call, value)


@lowers(aten.new_full.default)
def _new_full(call: Call, _: None, shape: list[int], value: float, *options: Any) -> rp.Tensor:
    return _full(call, value)


@lowers(aten.arange.start_step)
def _arange(call: Call, start: float, end: float, step: float, *_: Any) -> rp.Tensor:
    is_whole = isinstance(start, int) and isinstance(step, int)
    require(is_whole or is_floating(call.dtype), "it counts integers in fractions")
    return rp.arange(call.device, end, start=start, step=step, dtype=call.dtype)


@lowers(aten.arange.start)
def _arange_from(call: Call, start: float, end: float, *_: Any) -> rp.Tensor:
    return _arange(call, start, end, 1)


@lowers(aten.arange.default)
def _arange_to(call: Call, end: float, *_: Any) -> rp.Tensor:
    return _arange(call, 0, end, 1)
