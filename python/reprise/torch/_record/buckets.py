"""The memory in which gradients travel between ranks."""

import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from reprise.torch._recording import ALIGNMENT_BYTES


class Bucket:
    """One message, with a slot for the gradient of each weight. All have one dtype and device."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self.weights = weights
        first = weights[0]
        unit = ALIGNMENT_BYTES // first.itemsize
        *starts, end = 0, *itertools.accumulate(-(-x.numel() // unit) * unit for x in weights)
        self.memory = torch.zeros(end, dtype=first.dtype, device=first.device)
        self.slots = [
            self.memory.as_strided(x.shape, torch.empty_like(x, device="meta").stride(), start)
            for x, start in zip(weights, starts, strict=True)
        ]


# All traces of a model share them. Each holds its weights, and so keeps their ids in use.
_buckets: weakref.WeakValueDictionary[object, Bucket] = weakref.WeakValueDictionary()


def buckets_of(weights: Sequence[Tensor], most_bytes: int) -> list[Bucket]:
    """From the last weight to the first, which is about the order of a backward pass."""
    groups: list[list[Tensor]] = []
    filling: dict[Any, tuple[list[Tensor], int]] = {}
    for x in reversed(weights):
        group, size_bytes = filling.pop((x.dtype, x.device), ([], 0))
        group.append(x)
        if size_bytes + x.nbytes >= most_bytes:
            groups.append(group)
        else:
            filling[x.dtype, x.device] = group, size_bytes + x.nbytes
    return [_bucket_of(group) for group in (*groups, *(group for group, _ in filling.values()))]


def _bucket_of(weights: Sequence[Tensor]) -> Bucket:
    key = tuple((id(x), x.shape, x.stride(), x.dtype, x.device) for x in weights)
    bucket = _buckets[key] = _buckets.get(key) or Bucket(weights)
    return bucket
