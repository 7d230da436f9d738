"""Makes a problem's tensors, with random values that its op accepts."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from problems import Constant, Operand, Problem
from torch import Tensor

_POSITIVE_OPS = ("log", "log1p", "log2", "sqrt", "rsqrt", "pow", "reciprocal", "div", "remainder")
_WRITES_WITHOUT_SUM = ("scatter", "index_put", "_unsafe_index_put", "index_copy")
_SMALL_INTEGERS = 9


def random_inputs(problem: Problem, device: str) -> list[Tensor]:
    """Returns the tensor arguments in order, and then any gradient."""
    places = list(problem.operands())
    if problem.gradient:
        places.append(("gradient", 0, problem.gradient))
    inputs = [_random(problem, name, position, form, device) for name, position, form in places]
    if problem.name in _WRITES_WITHOUT_SUM and not problem.arguments.get("accumulate"):
        # Which of two writes to one place wins is not defined.
        for (name, position, _), x in zip(places, inputs, strict=True):
            if bound := _index_bound(problem, name, position):
                _fill_with_distinct(problem, x, bound)
    return inputs


def empty(form: Operand, device: str) -> Tensor:
    """Returns a tensor with the form's strides and alignment."""
    return _view(_memory(form, device), form)


def function_of(problem: Problem, device: str) -> Callable[..., list[Tensor]]:
    """Returns the op's call as a function of its tensor arguments."""
    name, overload = problem.op.split(".")
    op = getattr(getattr(torch.ops.aten, name), overload)
    is_given = problem.arguments.__contains__
    by_position = (each.name for each in op._schema.arguments if not each.kwarg_only)
    positional = list(itertools.takewhile(is_given, by_position))
    op = _copy if name == "copy" else op

    def call(*tensors: Tensor) -> list[Tensor]:
        remaining = iter(tensors)

        def bound(value: Any) -> Any:
            if isinstance(value, Operand):
                return next(remaining)
            if isinstance(value, Constant):
                is_device = value.name == "device"
                return torch.device(device) if is_device else getattr(torch, value.name)
            return list(map(bound, value)) if isinstance(value, tuple) else value

        given = {name: bound(value) for name, value in problem.arguments.items()}
        result = op(*[given.pop(name) for name in positional], **given)
        results = list(result) if isinstance(result, Sequence) else [result]
        if mask := problem.arguments.get("output_mask"):
            return list(itertools.compress(results, mask))
        return [x for x in results if x is not None]

    return call


def _copy(target: Tensor, *source: Any) -> Tensor:
    """`aten.copy` would first clone its target, which the model's `copy_` does not."""
    return torch.empty_like(target).copy_(*source)


def _memory(form: Operand, device: str) -> Tensor:
    return torch.empty(form.offset + form.extent, dtype=getattr(torch, form.dtype), device=device)


def _view(memory: Tensor, form: Operand) -> Tensor:
    return memory.as_strided(form.shape, form.strides, form.offset).detach()


def _random(problem: Problem, name: str, position: int, form: Operand, device: str) -> Tensor:
    memory = _memory(form, device)
    if memory.dtype == torch.bool:
        memory.bernoulli_(0.75)
    elif not memory.is_floating_point() and not memory.is_complex():
        bound = _index_bound(problem, name, position)
        memory.random_(*((0, bound) if bound else (1, _SMALL_INTEGERS)))
    elif problem.name in _POSITIVE_OPS or name == "running_var":
        memory.uniform_(0.5, 2)
    elif problem.name in ("bernoulli", "binary_cross_entropy", "binary_cross_entropy_backward"):
        memory.uniform_(0.05, 0.95)
    elif name == "query":
        # Scores of about 1, whatever the scale: rounding decides a sharper softmax.
        width = form.shape[-1]
        memory.normal_(std=width**-0.5 / (problem.arguments.get("scale") or width**-0.5))
    else:
        memory.normal_()
    return _view(memory, form)


def _index_bound(problem: Problem, name: str, position: int) -> int | None:
    """Returns the size of the axis that an argument indexes, if it holds indices."""
    given = problem.arguments
    if name not in ("index", "indices", "target"):
        return None
    if problem.name == "embedding_dense_backward":
        return int(given["num_weights"])
    if problem.name == "embedding":
        return int(given["weight"].shape[0])
    shape: tuple[int, ...] = given["self"].shape
    if name == "target":
        return shape[min(1, len(shape) - 1)]
    return shape[int(given.get("dim", position))]


def _fill_with_distinct(problem: Problem, indices: Tensor, bound: int) -> None:
    if indices.dtype == torch.bool:
        return
    for axis, stride in enumerate(indices.stride()):
        indices = indices.narrow(axis, 0, 1) if stride == 0 else indices
    order = torch.randperm(bound, device=indices.device)
    if problem.name == "scatter":
        lines = indices.movedim(problem.arguments["dim"], -1)
        lines.copy_(order[: lines.shape[-1]])
    else:
        places = torch.arange(indices.numel(), device=indices.device) % bound
        indices.copy_(order[places].view(indices.shape))
