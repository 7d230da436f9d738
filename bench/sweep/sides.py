"""Turns a problem into a call without arguments, in eager PyTorch and in Reprise."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import backend_hooks
import torch
from backend_hooks import Function
from operands import function_of
from problems import Problem
from torch import Tensor

Call = Callable[[], Sequence[Tensor]]

# Their work is to change the layout, so the result's is not Reprise's to choose.
_COPIES = ("clone", "copy", "_to_copy")


def with_wanted_gradients(problem: Problem, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Returns the inputs as leaves, of which those that the problem differentiates track it."""
    names = [name for name, *_ in problem.operands()] + ["gradient"] * bool(problem.gradient)
    pairs = zip(names, inputs, strict=True)
    return [x.detach().requires_grad_(name in problem.wanted) for name, x in pairs]


def in_pytorch(problem: Problem, inputs: Sequence[Tensor], device: str) -> Call:
    """A backward pass's forward op runs here, once, and is no part of the call."""
    function = function_of(problem, device)
    if problem.gradient is None:
        return lambda: function(*inputs)
    *operands, gradient = with_wanted_gradients(problem, inputs)
    result = function(*operands)[0]
    return _backward(result, operands, gradient.to(result.dtype))


def traced_function(problem: Problem, device: str) -> Function:
    """Returns what the backend is given. It takes what `with_wanted_gradients` returns."""
    function = function_of(problem, device)
    if problem.gradient is None:
        return function

    def forward(*inputs: Tensor) -> list[Tensor]:
        result = function(*inputs[:-1])[0]
        # The second output keeps the forward op alive, as a model's next layer would.
        return [_WithGradient.apply(result, inputs[-1]), result.detach()]

    return forward


class InReprise:
    """A problem that the backend has compiled, for any inputs of its forms."""

    def __init__(self, problem: Problem, inputs: Sequence[Tensor], device: str) -> None:
        self._problem = problem
        self._compiled = backend_hooks.compile_function(
            traced_function(problem, device), with_wanted_gradients(problem, inputs)
        )

    def bind(self, inputs: Sequence[Tensor]) -> Call:
        """As `in_pytorch`."""
        leaves = with_wanted_gradients(self._problem, inputs)
        if self._problem.gradient is None:
            return lambda: self._compiled(*leaves)
        result, _ = self._compiled(*leaves)
        return _backward(result, leaves, torch.ones_like(result))

    def first_call(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """Plans, compiles and tunes. What it leaves unwritten in its results is NaN."""
        is_copy = self._problem.name in _COPIES
        strides = contextlib.nullcontext() if is_copy else backend_hooks.any_result_strides()
        with strides, backend_hooks.poisoned_results():
            return self.bind(inputs)()


def _backward(result: Tensor, leaves: Sequence[Tensor], gradient: Tensor) -> Call:
    wanted = [x for x in leaves if x.requires_grad]
    return lambda: torch.autograd.grad(result, wanted, gradient, retain_graph=True)


class _WithGradient(torch.autograd.Function):
    """Gives a result its gradient as an input of the graph, which keeps that gradient's strides.

    AOTAutograd would copy a gradient that came from outside into the layout that it had guessed.
    """

    @staticmethod
    def forward(context: Any, result: Tensor, gradient: Tensor) -> Tensor:
        context.save_for_backward(gradient)
        return result.new_zeros(())

    @staticmethod
    def backward(context: Any, start: Tensor) -> tuple[Tensor, None]:
        return backend_hooks.once_known(context.saved_tensors[0], start), None
