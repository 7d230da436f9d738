"""Views. Where Reprise's layout allows none it is a copy, as nothing writes through a view."""

from typing import Any

import torch

import reprise as rp
from reprise.torch._forms import arranged, is_packed
from reprise.torch._lowerings.registry import Call, lowers, require
from reprise.torch._nodes import first_operand, memory_of

aten = torch.ops.aten


@lowers(aten.alias.default, aten.detach.default, aten.lift_fresh_copy.default, aten.clone.default)
def _same(_: Call, x: rp.Tensor, *options: Any) -> rp.Tensor:
    # A program copies a result that does not have its memory to itself.
    return x


@lowers(
    aten.view.default,
    aten.squeeze.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
    aten.unsqueeze.default,
)
def _reshape(call: Call, x: rp.Tensor, *_: Any) -> rp.Tensor:
    return rp.reshape(x, call.shape)


@lowers(aten.expand.default)
def _expand(call: Call, x: rp.Tensor, *_: Any) -> rp.Tensor:
    return rp.broadcast_to(x, call.shape)


@lowers(aten.permute.default)
def _permute(_: Call, x: rp.Tensor, axes: list[int]) -> rp.Tensor:
    return rp.permute(x, axes)


@lowers(aten.t.default)
def _transpose(_: Call, x: rp.Tensor) -> rp.Tensor:
    return rp.transpose(x) if len(x.shape) == 2 else x


@lowers(aten.slice.Tensor)
def _slice(_: Call, x: rp.Tensor, axis: int, begin: int | None, end: int | None, step: int) -> Any:
    return x[(slice(None),) * (axis % len(x.shape)) + (slice(begin, end, step),)]


@lowers(aten.select.int)
def _select(call: Call, x: rp.Tensor, axis: int, index: int) -> rp.Tensor:
    index %= x.shape[axis]
    return rp.reshape(rp.slice(x, axis, index, index + 1), call.shape)


def _covers(call: Call, shape: list[int], strides: list[int], offset: int | None) -> None:
    # An offset counts from the start of the memory, and an input's own may change at any call.
    is_input = memory_of(first_operand(call.node)).op == "placeholder"
    require(offset is None or not is_input, "it has an offset into the memory of an input")
    base = call.operand_form(0)
    is_whole = base.is_packed and is_packed(shape, strides) and offset in (None, base.offset)
    require(
        is_whole and base.element_count == torch.Size(shape).numel(),
        "it does not see each element of its operand once",
    )


@lowers(aten.as_strided.default, sees_surroundings=True)
def _as_strided(call: Call, x: rp.Tensor, *view: Any) -> rp.Tensor:
    _covers(call, *view)
    return arranged(x, call.operand_form(0).strides).view(call.form.layout)


@lowers(aten.as_strided_scatter.default, sees_surroundings=True)
def _as_strided_scatter(call: Call, _: rp.Tensor, source: rp.Tensor, *view: Any) -> rp.Tensor:
    _covers(call, *view)
    return arranged(source, view[1]).view(call.operand_form(0).layout)
