"""Tensors without values, and which of them share memory.

A graph has no writes to temporaries. A write makes a new value of the whole memory instead, and
each view of that memory is taken again when it is next used.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

import reprise as rp
from reprise.torch import _private_tracing as private
from reprise.torch._expressions import expression_of
from reprise.torch._forms import inverse
from reprise.torch._record.errors import refusal

aten = torch.ops.aten


@dataclass(eq=False)
class Memory:
    writes: int = 0


@dataclass(eq=False)
class Alias:
    """All of a memory, or the view that `op` takes of `base` with further arguments."""

    fake: Tensor
    node: fx.Node | None
    """Its value after `writes` writes. It has none if the value was not kept."""
    memory: Memory
    writes: int = 0
    base: "Alias | None" = None
    op: Any = None
    args: tuple[Any, ...] = ()
    is_read_only: bool = False
    """Whether autograd would miss a write, as it does not know this for a view."""

    @property
    def whole(self) -> "Alias":
        return self if self.base is None else self.base.whole

    @property
    def is_input(self) -> bool:
        return self.base is None and self.node is not None and self.node.op == "placeholder"


class Traced(Tensor):  # type: ignore[misc]
    """Only the tracer can compute with it."""

    alias: Alias
    __torch_function__ = private.no_torch_function

    @classmethod
    def __torch_dispatch__(cls, *_: Any, **__: Any) -> Any:
        raise rp.InvalidState(
            "this tensor was made while reprise.torch.record traced a step, and has no value. The "
            "step kept it where Reprise cannot put the real one: return it from the step instead"
        )

    def __repr__(self, *_: Any, **__: Any) -> str:
        return f"traced tensor({list(self.shape)}, dtype={self.dtype}, device='{self.device}')"


def traced(alias: Alias) -> Traced:
    fake = alias.fake
    form = (fake.shape, fake.stride(), fake.storage_offset(), fake.dtype, fake.device)
    tensor: Traced = private.new_wrapper(Traced, *form, storage_size=0)
    tensor.alias = alias
    return tensor


def same_places(a: Tensor, b: Tensor) -> bool:
    """Returns whether two fake tensors of one shape have their elements at the same places."""
    strides = zip(a.shape, a.stride(), b.stride(), strict=True)
    pairs = [(x, y) for size, x, y in strides if expression_of(size) != 1]
    pairs.append((a.storage_offset(), b.storage_offset()))
    return a is b or all(expression_of(x) == expression_of(y) for x, y in pairs)


def _reshaped(base: Tensor, new: Tensor, *_: Any) -> Tensor:
    return new.reshape(base.shape)


# For a view's op: from its base, its own new value and its arguments to the base's new value.
_INVERSES: dict[Any, Callable[..., Tensor]] = {
    **dict.fromkeys((aten.view.default, aten.unsqueeze.default, aten.expand.default), _reshaped),
    **dict.fromkeys((aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims), _reshaped),
    aten.t.default: lambda _, new: new.t(),
    aten.permute.default: lambda _, new, axes: new.permute(inverse([a % len(axes) for a in axes])),
    aten.slice.Tensor: aten.slice_scatter.default,
    aten.select.int: aten.select_scatter.default,
    aten.index_select.default: lambda base, new, axis, at: base.index_copy(axis, at, new),
    aten.diagonal.default: aten.diagonal_scatter.default,
    aten.view.dtype: lambda base, new, _: new.view(base.dtype),
    aten.view_as_real.default: lambda _, new: torch.view_as_complex(new.contiguous()),
    aten.view_as_complex.default: lambda _, new: torch.view_as_real(new),
}


def whole_with(alias: Alias, new: Tensor) -> Tensor:
    """Returns the value of a view's whole memory once the view holds `new`."""
    while alias.base is not None:
        if alias.is_read_only:
            raise refusal("writes a slice at an offset in a tensor", "Use index_copy_ there")
        if alias.op not in _INVERSES:
            place = (alias.fake.shape, alias.fake.stride(), alias.fake.storage_offset())
            result: Tensor = aten.as_strided_scatter.default(traced(alias.whole), new, *place)
            return result
        new = _INVERSES[alias.op](traced(alias.base), new, *alias.args)
        alias = alias.base
    return new
