"""Ops that PyTorch traces as something else than it runs, or as ops that do not suit Reprise.

Each function takes the op as PyTorch would trace it, and then the op's arguments.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from reprise.torch._private import PrivateOps, eager_kernel

aten = torch.ops.aten

Op = Callable[..., Any]


def _dropout(traced: Op, x: Tensor, probability: float, training: bool) -> Any:
    """Otherwise eager PyTorch draws nothing, and may return `x` itself."""
    draws = training and 0 < probability < 1
    return (traced if draws else eager_kernel(aten.dropout.default))(x, probability, training)


def _one_hot(traced: Op, labels: Tensor, num_classes: int = -1) -> Any:
    """Integers cannot show a label out of range as NaN, so the assertion is PyTorch's."""
    if labels.dtype != torch.int64:
        raise RuntimeError(f"one_hot takes labels of torch.int64, not {labels.dtype}")
    message = "one_hot: a label is negative, or not below num_classes"
    if statically_known_true(num_classes == -1):
        PrivateOps.assert_async((labels >= 0).all(), message)
        return traced(labels, num_classes)
    PrivateOps.assert_async(((labels >= 0) & (labels < num_classes)).all(), message)
    return (labels[..., None] == torch.arange(num_classes, device=labels.device)).long()


def _index_fill(_: Op, x: Tensor, axis: int, indices: Tensor, value: Tensor) -> Tensor:
    """The gradient of `value` would be summed over distinct indices, whose count is traced as 1."""
    if x.dim() == 0:
        return _index_fill(_, x[None], axis, indices, value)[0].clone()
    none = torch.zeros(x.shape[axis], dtype=torch.bool, device=x.device)
    shape = [1] * x.dim()
    shape[axis] = x.shape[axis]
    return x.masked_fill(none.index_fill(0, indices, True).view(shape), value)


def _index_fill_in_place(traced: Op, x: Tensor, *args: Any) -> Tensor:
    return x.copy_(_index_fill(traced, x, *args))


def _resize(op: Any, traced: Op, x: Tensor, size: Sequence[int] | None, *options: Any) -> Any:
    """Eager PyTorch resizes bytes in fixed point, and refuses other integers."""
    last = options[-1] if options else None
    scales = last if isinstance(last, list | tuple) else [s for s in options if type(s) is float]
    if not x.is_floating_point() or any(map(_may_be_ignored, scales, x.shape[2:])):
        return eager_kernel(op)(x, size, *options)
    # A weight of zero would spread NaN.
    if size and all(statically_known_true(a == b) for a, b in zip(size, x.shape[2:], strict=False)):
        return x.clone()
    goes_by_sizes = not scales if size else all(scale % 1 == 0 for scale in scales)
    if op.overloadpacket in _RESIZED_WHOLE and goes_by_sizes and x.dtype != torch.float64:
        sides = size or [side * int(by) for side, by in zip(x.shape[2:], scales, strict=True)]
        if op.overloadpacket is aten.upsample_nearest2d:
            return eager_kernel(aten.upsample_nearest2d.default)(x, sides)
        # PyTorch cannot trace this one whole with symbolic sizes.
        if all(isinstance(side, int) for side in (*x.shape, *sides)):
            return eager_kernel(aten.upsample_bilinear2d.default)(x, sides, options[0])
    return traced(x, size, *options)


def _may_be_ignored(scale: float, size: int) -> bool:
    """Some kernels go by the sizes alone where those stay the same or double."""
    return 1 < scale < 3 and scale != 2 and not statically_known_true(size * (scale % 1) >= 1)


def _attention(
    traced: Op,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if mask is not None and mask.dtype == torch.bool and query.is_floating_point():
        # For cuDNN, PyTorch would hide keys with -65504, which does not say that they stay hidden.
        seen = torch.scalar_tensor(0, dtype=query.dtype, device=mask.device)
        mask = torch.where(mask, seen, -math.inf)
    # PyTorch writes attention out unless a mask lies by rows, as a position bias seldom does.
    if mask is not None and mask.dim() > 0 and not statically_known_true(mask.stride(-1) == 1):
        mask = mask.contiguous()
    return traced(query, key, value, mask, *args, **kwargs)


def _lstm(traced: Op, *args: Any) -> Any:
    """The layer of oneDNN leaves out its workspace where a graph runs, without autograd."""
    before, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, False
    try:
        return traced(*args)
    finally:
        torch.backends.mkldnn.enabled = before


def _gates(parts: Sequence[Tensor], biases: Sequence[Tensor | None], count: int) -> Iterator[Any]:
    """Yields each part's shares of the gates, with its bias and in at least float32."""
    for x, bias in itertools.zip_longest(parts, biases):
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        yield (wide if bias is None else wide + bias).chunk(count, 1)


def _gru_cell(_: Op, new: Tensor, old: Tensor, hidden: Tensor, *biases: Tensor | None) -> Any:
    """A GPU has one op for a cell's gates, with a last result that only its gradient reads."""
    ours, theirs = _gates((new, old), biases, 3)
    reset, update = ((ours[i] + theirs[i]).sigmoid() for i in (0, 1))
    proposed = (ours[2] + reset * theirs[2]).tanh()
    return (proposed + update * (hidden - proposed)).to(new.dtype), new.new_empty(0)


def _lstm_cell(_: Op, new: Tensor, old: Tensor, cell: Tensor, *biases: Tensor | None) -> Any:
    ours, theirs = _gates((new, old), biases, 4)
    admit, keep, proposed, show = map(torch.add, ours, theirs)
    cell = keep.sigmoid() * cell + admit.sigmoid() * proposed.tanh()
    return (show.sigmoid() * cell.tanh()).to(new.dtype), cell.to(new.dtype), new.new_empty(0)


def _as_eager(op: Any, _: Op, *args: Any) -> Any:
    return eager_kernel(op)(*args)


# Their traced forms take labels that the kernels refuse, and some releases get them wrong.
_MARGIN_LOSSES = (aten.multi_margin_loss.default, aten.multilabel_margin_loss_forward.default)

_RESIZES = (
    *(aten.upsample_nearest1d, aten.upsample_nearest2d, aten.upsample_nearest3d),
    *(aten.upsample_linear1d, aten.upsample_bilinear2d, aten.upsample_trilinear3d),
    aten.upsample_bicubic2d,
)

# Reprise has these as single ops, where they go by the sizes alone.
_RESIZED_WHOLE = (aten.upsample_nearest2d, aten.upsample_bilinear2d)

REPLACEMENTS: dict[Any, Op] = {
    aten.dropout.default: _dropout,
    aten.index_fill.int_Tensor: _index_fill,
    aten.index_fill_.int_Tensor: _index_fill_in_place,
    aten.lstm.input: _lstm,
    aten.one_hot.default: _one_hot,
    aten.scaled_dot_product_attention.default: _attention,
    PrivateOps.gru_cell: _gru_cell,
    PrivateOps.lstm_cell: _lstm_cell,
    **{op: functools.partial(_resize, op) for ops in _RESIZES for op in (ops.vec, ops.default)},
    **{op: functools.partial(_as_eager, op) for op in _MARGIN_LOSSES},
}
