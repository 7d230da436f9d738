"""Judges Reprise's results by PyTorch's."""

import math
from collections.abc import Callable, Sequence

import torch
from floors import flops
from problems import Problem
from torch import Tensor

_TOLERANCES = {torch.bfloat16: 1.5e-2, torch.float16: 3e-3}
_FLOAT32_TOLERANCE = 1e-4
_TF32_TOLERANCE = 3e-3

_DRAWS = ("bernoulli", "dropout", "native_dropout", "normal", "rand", "uniform", "exponential")
# Equal values may come in any order, so only the values are compared and not their positions.
_ORDERINGS = ("sort", "topk")
_STANDARD_ERRORS = 6


def find_fault(
    problem: Problem,
    found: Sequence[Tensor],
    expected: Sequence[Tensor],
    in_higher_precision: Callable[[], Sequence[Tensor]],
) -> str | None:
    """Returns what is wrong with `found`, if anything is.

    Where the two differ, PyTorch may be the one that rounds more. A result then passes if it is
    within twice PyTorch's own distance from `in_higher_precision`.
    """
    if len(found) != len(expected):
        return f"it has {len(found)} results, not {len(expected)}"
    count = 1 if problem.name in _ORDERINGS else len(found)
    for index, (ours, theirs) in enumerate(zip(found[:count], expected, strict=False)):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return f"result {index} is {_form(ours)}, not {_form(theirs)}"
        if problem.name.startswith(_DRAWS) or problem.arguments.get("dropout_p"):
            if fault := _compare_statistics(ours, theirs):
                return f"result {index} has {fault}"
        elif not ours.is_floating_point():
            if wrong := int((ours != theirs).sum()):
                return f"result {index} differs in {wrong} of {ours.numel()} elements"
        elif not (error := _relative_error(ours, theirs)) <= (limit := _tolerance(problem, ours)):
            exact = in_higher_precision()[index]
            if not _relative_error(ours, exact) <= max(limit, 2 * _relative_error(theirs, exact)):
                return f"result {index} has a relative error of {error:.2g}, over {limit:.2g}"
    return None


def widened(inputs: Sequence[Tensor]) -> list[Tensor]:
    """Returns the floating inputs in one dtype that is wider than their narrowest.

    They are row-major, which PyTorch gives to other kernels. In 2.11, its gradient of an average
    with padding is wrong on a GPU when the channels are last.
    """
    has_half = any(x.is_floating_point() and x.itemsize < 4 for x in inputs)
    dtype = torch.float32 if has_half else torch.float64
    return [x.to(dtype).contiguous() if x.is_floating_point() else x for x in inputs]


def _form(x: Tensor) -> str:
    return f"{x.dtype}{list(x.shape)}"


def _tolerance(problem: Problem, result: Tensor) -> float:
    least = _TF32_TOLERANCE if result.is_cuda and flops(problem) else _FLOAT32_TOLERANCE
    return _TOLERANCES.get(result.dtype, least)


def _relative_error(found: Tensor, expected: Tensor) -> float:
    """In the 2-norm. Infinities and NaN must be in the same places, or the error is not finite."""
    found, expected = found.detach(), expected.detach()
    same = (found == expected) | (found.isnan() & expected.isnan())
    finite = expected.float().nan_to_num(0, 0, 0)
    scale = finite.abs().max().clamp_min(1e-30)  # The squares of a mask's values would overflow.
    difference = (found.float() - finite).div_(scale).masked_fill_(same, 0)
    return float(_norm(difference) / _norm(finite / scale).clamp_min(1e-30))


def _norm(x: Tensor) -> Tensor:
    """`Tensor.norm` loses digits on a CPU, over millions of elements."""
    return x.square().sum().sqrt()


def _compare_statistics(found: Tensor, expected: Tensor) -> str | None:
    """Compares the means of the values, of their sizes and of their being zero."""
    count = found.numel()
    measures: dict[str, Callable[[Tensor], Tensor]] = {
        "mean": lambda x: x,
        "mean size": torch.abs,
        "share of zeros": lambda x: (x == 0).float(),
    }
    for name, measure in measures.items():
        ours, theirs = (measure(x.detach().float()) for x in (found, expected))
        our_mean, their_mean = float(ours.mean()), float(theirs.mean())
        # The second term allows for a few rare values that PyTorch's draw happens to lack.
        rare = float(ours.abs().max().nan_to_num(0, 0, 0)) / count
        noise = float(theirs.std(correction=0)) * math.sqrt(2 / count) + rare
        if not abs(our_mean - their_mean) <= _STANDARD_ERRORS * noise + 0.01 * abs(their_mean):
            return f"a {name} of {our_mean:.3g}, not {their_mean:.3g}"
    return None
