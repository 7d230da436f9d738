"""What tracing knows of a tensor, once its sizes are numbers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import fx

import reprise as rp

MAX_RANK = 8

DTYPES = {
    torch.float32: rp.DType.float32,
    torch.bfloat16: rp.DType.bfloat16,
    torch.float16: rp.DType.float16,
    torch.int32: rp.DType.int32,
    torch.int64: rp.DType.int64,
    torch.uint8: rp.DType.uint8,
    torch.bool: rp.DType.boolean,
}


@dataclass(frozen=True)
class Form:
    """A tensor without its values."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype
    device: torch.device

    @property
    def element_count(self) -> int:
        return math.prod(self.shape)

    @property
    def is_packed(self) -> bool:
        return is_packed(self.shape, self.strides)

    @property
    def layout(self) -> rp.Layout:
        return rp.Layout(DTYPES[self.dtype], self.shape, self.strides)


def form_of(node: fx.Node) -> Form | None:
    """Returns the form of a node's value, if that is one strided tensor of known sizes."""
    form: Form | None = node.meta.get("form")
    return form


def known_form(node: fx.Node) -> Form:
    """Returns the form of a node that is known to have one."""
    form = form_of(node)
    assert form is not None
    return form


def is_packed(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Returns whether the elements lie without gaps or overlap, in any order of the axes."""
    if 0 in shape:
        return True
    expected = 1
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size != 1 and stride != expected:
            return False
        expected *= size
    return True


def memory_order(strides: Sequence[int]) -> list[int]:
    """Returns the axes from the outermost inward."""
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])


def inverse(order: Sequence[int]) -> list[int]:
    """Returns the permutation that undoes `order`."""
    return [order.index(axis) for axis in range(len(order))]


def arranged(x: rp.Tensor, strides: Sequence[int]) -> rp.Tensor:
    """Returns `x` without gaps, and with its axes in the order in memory that `strides` have."""
    order = memory_order(strides)
    return rp.permute(rp.contiguous(rp.permute(x, order)), inverse(order))


def empty_like(x: rp.Tensor) -> rp.Tensor:
    """Returns a tensor without gaps or values, with its axes in the order of those of `x`."""
    order = memory_order(x.layout.strides)
    dense = x.device.empty([x.shape[axis] for axis in order], dtype=x.dtype)
    return rp.permute(dense, inverse(order))


def conform(x: torch.Tensor, shape: tuple[int, ...], strides: tuple[int, ...]) -> torch.Tensor:
    """Returns `x` with its traced strides, on which the views that PyTorch takes of it rely."""
    # The traced shape of a library's opaque workspace may be wrong, and then so are its strides.
    # The token of an op with effects is traced as a tensor, and is None.
    if not isinstance(x, torch.Tensor) or x.stride() == strides or x.shape != shape:
        return x
    if all(size == 1 or a == b for size, a, b in zip(shape, x.stride(), strides, strict=True)):
        return x.as_strided(shape, strides)
    result = x.new_empty_strided(shape, strides)
    once = tuple(slice(None if stride else 1) for stride in strides)
    result[once].copy_(x[once])
    return result


@dataclass(frozen=True, eq=False)
class Expected:
    """What a step was told of a tensor that PyTorch computes or saves."""

    form: Form
    name: str

    def convert(self, x: torch.Tensor) -> torch.Tensor:
        """A hook or a kernel may give another dtype or device than tracing says."""
        form = self.form
        if x.shape != form.shape:
            raise rp.InvalidArgument(
                f"PyTorch traced {self.name} as {form.layout}, but it is {list(x.shape)}"
            )
        is_right = x.dtype == form.dtype and x.device == form.device
        return x if is_right else x.to(form.device, form.dtype)

    def fit(self, x: torch.Tensor) -> torch.Tensor:
        """Also gives it the strides."""
        return conform(self.convert(x), self.form.shape, self.form.strides)
