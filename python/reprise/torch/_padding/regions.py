"""Copies between a tensor of the true sizes and the valid part of a padded one."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from reprise.torch._expressions import evaluator, expression_of
from reprise.torch._forms import Form
from reprise.torch._padding.axes import Axis


class Sizes(NamedTuple):
    """The value of each symbol in one call."""

    true: Sequence[float]
    planned: Sequence[float]


class Region:
    """The valid part of one value of a graph. `like` is its fake tensor, without gaps."""

    def __init__(self, symbols: Sequence[Any], like: Tensor, axes: Sequence[Axis]) -> None:
        shape, strides = (tuple(map(expression_of, x)) for x in (like.shape, like.stride()))
        factors = [x for axis, size in zip(axes, shape, strict=True) for x in axis or [size]]
        self._form = evaluator(symbols, (shape, strides))
        self._factors = evaluator(symbols, factors)
        self._dtype, self._device = like.dtype, like.device

    def form(self, values: Sequence[float]) -> Form:
        shape, strides = self._form(*values)
        return Form(shape, strides, 0, self._dtype, self._device)

    def valid_part(self, padded: Tensor, sizes: Sizes) -> Tensor:
        """Returns a view, with an axis for each factor."""
        whole = padded.view(self._factors(*sizes.planned))
        return whole[tuple(map(slice, self._factors(*sizes.true)))]

    def fill(self, padded: Tensor, x: Tensor, sizes: Sizes) -> Tensor:
        part = self.valid_part(padded, sizes)
        if x.numel() != math.prod(part.shape):
            raise RuntimeError(f"PyTorch traced {list(part.shape)} for a tensor of {list(x.shape)}")
        part.copy_(x.detach().reshape(part.shape))
        return padded

    def pad(self, x: Tensor, sizes: Sizes) -> Tensor:
        return self.fill(self._empty(sizes.planned), x, sizes)

    def unpad(self, padded: Tensor, sizes: Sizes) -> Tensor:
        part, result = self.valid_part(padded, sizes), self._empty(sizes.true)
        result.view(part.shape).copy_(part)
        return result

    def _empty(self, values: Sequence[float]) -> Tensor:
        return torch.empty_strided(*self._form(*values), dtype=self._dtype, device=self._device)
