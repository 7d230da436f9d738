"""Losses over classes. The others are decomposed."""

from typing import Any

import torch

import reprise as rp
from reprise.torch import _twins as twins
from reprise.torch._forms import DTYPES
from reprise.torch._lowerings.registry import Call, lowers, require, to, wide

aten = torch.ops.aten

# By ATen's numbers.
_REDUCTIONS = (rp.Reduction.none, rp.Reduction.mean, rp.Reduction.sum)


@lowers(twins.cross_entropy)
def _cross_entropy(
    _: Call, logits: rp.Tensor, labels: rp.Tensor, reduction: int, ignored: int, dtype: torch.dtype
) -> rp.Tensor:
    loss = rp.cross_entropy(logits, labels, ignore_index=ignored, reduction=_REDUCTIONS[reduction])
    return to(loss, DTYPES[dtype])


class _Rows:
    """The labels of scores [batch, classes, ...], with an axis of size 1 for the classes."""

    def __init__(self, labels: rp.Tensor, weights: rp.Tensor | None, ignored: int) -> None:
        require(labels.shape, "it has no batch axis")
        given = rp.reshape(labels, (labels.shape[0], 1, *labels.shape[1:]))
        self.counts = rp.not_equal(given, ignored)
        # The ignored label need be no class, and so must not be used as an index.
        self.labels = rp.where(self.counts, given, 0)
        self.weights = rp.cast(self.counts, rp.DType.float32)
        if weights is not None:
            found = rp.embedding(self.labels, rp.reshape(wide(weights), (-1, 1)))
            self.weights = rp.where(self.counts, rp.reshape(found, self.labels.shape), 0)


@lowers(aten.nll_loss_forward.default, aten.nll_loss2d_forward.default)
def _nll_loss(
    _: Call, scores: rp.Tensor, labels: rp.Tensor, weights: Any, reduction: int, ignored: int
) -> list[rp.Tensor]:
    rows = _Rows(labels, weights, ignored)
    losses = rp.where(rows.counts, -wide(rp.gather(scores, 1, rows.labels)) * rows.weights, 0)
    total = rp.sum(rows.weights)
    if _REDUCTIONS[reduction] == rp.Reduction.none:
        loss = rp.reshape(losses, labels.shape)
    else:
        loss = rp.sum(losses) / (total if _REDUCTIONS[reduction] == rp.Reduction.mean else 1)
    return [to(loss, scores.dtype), to(total, scores.dtype)]


@lowers(aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
def _nll_loss_backward(
    call: Call,
    gradient: rp.Tensor,
    _: rp.Tensor,
    labels: rp.Tensor,
    weights: rp.Tensor | None,
    reduction: int,
    ignored: int,
    total: rp.Tensor,
) -> rp.Tensor:
    rows = _Rows(labels, weights, ignored)
    gradient = wide(gradient)
    if _REDUCTIONS[reduction] == rp.Reduction.none:
        gradient = rp.reshape(gradient, rows.labels.shape)
    elif _REDUCTIONS[reduction] == rp.Reduction.mean:
        gradient = gradient / wide(total)
    classes = rp.reshape(rp.arange(call.device, call.shape[1]), (-1, *[1] * (len(call.shape) - 2)))
    is_label = rp.logical_and(rp.equal(classes, rows.labels), rows.counts)
    return to(rp.where(is_label, -gradient * rows.weights, 0), call.dtype)
