"""All that the sweep knows of the backend's private modules."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor, fx
from torch._guards import TracingContext, tracing
from torch._subclasses import FakeTensorMode

import reprise.torch
from reprise.torch import _private, _recording
from reprise.torch._eager_tracing import REPLACEMENTS
from reprise.torch._lowerings import LOWERINGS

Function = Callable[..., Sequence[Tensor]]


def _copy(value: Tensor, start: Tensor) -> Tensor:
    return value.clone()


# `value` as a function of `start`, at no cost in Reprise. The partitioner moves whatever does not
# depend on a gradient into the forward graph.
once_known = torch.library.custom_op("reprise_sweep::once_known", _copy, mutates_args=())
once_known.register_fake(_copy)
LOWERINGS[torch.ops.reprise_sweep.once_known.default] = lambda _, value, start: value


def intercepting(ops: Mapping[Any, Callable[..., Any]]) -> contextlib.AbstractContextManager[None]:
    """Replaces ops ahead of autograd, along with those that the backend replaces there."""
    return _private.tracing_with({**REPLACEMENTS, **ops})


def compile_function(function: Function, inputs: Sequence[Tensor]) -> Function:
    """Hands a function of tensors to the backend, as Dynamo would but without its cost."""

    def problem(*tensors: Tensor) -> Sequence[Tensor]:
        return function(*tensors)

    graph = fx.Graph()
    placeholders = tuple(graph.placeholder(f"input{index}") for index in range(len(inputs)))
    graph.output(graph.call_function(problem, placeholders))
    module = fx.GraphModule(torch.nn.Module(), graph)
    fake_mode = getattr(inputs[0], "fake_mode", None) if inputs else None
    with (
        tracing(TracingContext(fake_mode or FakeTensorMode())),
        torch._functorch.config.patch(force_non_lazy_backward_lowering=True),
    ):
        return reprise.torch.backend(module, inputs)


def calls_left_in_pytorch(function: Function, inputs: Sequence[Tensor]) -> list[tuple[str, str]]:
    """Returns the op and the reason of each. Nothing runs, so the inputs may be fake."""
    graphs: list[Any] = []
    with mock.patch.object(_private, "take_inputs_as_list", graphs.append):
        compile_function(function, inputs)
    steps = [graph.step_for((), False) for graph in graphs]
    return [(call.op, call.reason) for step in steps for call in step.graph.coverage.fallbacks]


def any_result_strides() -> contextlib.AbstractContextManager[Any]:
    """A graph that first runs in this scope treats its results as read by Reprise alone."""
    return mock.patch.object(_recording, "is_only_saved", lambda _: True)


@contextlib.contextmanager
def poisoned_results() -> Iterator[None]:
    """A graph that first runs in this scope gets its results' memory with all bits set.

    That is NaN in every floating dtype. Its calls after the scope are left alone.
    """
    is_open = True

    def allocate(original: Callable[..., Tensor], *form: Any) -> Tensor:
        result = original(*form)
        if is_open:
            memory = torch.empty(0, dtype=torch.uint8, device=result.device)
            memory.set_(result.untyped_storage()).fill_(255)
        return result

    names = ("empty_strided_cpu", "empty_strided_cuda")
    patches: Any = {name: functools.partial(allocate, getattr(_private, name)) for name in names}
    try:
        with mock.patch.multiple(_private, **patches):
            yield
    finally:
        is_open = False
