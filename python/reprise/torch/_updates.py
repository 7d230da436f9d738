"""The ops that stand for an optimizer's work in a graph. Their lowerings name the arguments."""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

import reprise as rp
from reprise.torch._host_calls import HostCall


def _only_in_reprise(*_: Any) -> NoReturn:
    raise rp.InvalidArgument(
        "a recorded step updates weights on one device and computes on another: move the whole "
        "model to one device"
    )


def _total_norm(tensors: Sequence[Tensor]) -> Tensor:
    norms = [torch.linalg.vector_norm(x, dtype=torch.float32) for x in tensors]
    total: Tensor = torch.linalg.vector_norm(torch.stack(norms))
    return total


adam = HostCall("adam", _only_in_reprise, writes=(0, 1))
sgd = HostCall("sgd", _only_in_reprise, writes=(0, 1))
# PyTorch's own ops raise their errors at once, or end the process.
has_bad_index = HostCall("has_bad_index", lambda device: torch.tensor(False, device=device))
total_norm = HostCall("total_norm", _total_norm)
