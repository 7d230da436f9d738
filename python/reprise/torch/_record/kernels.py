"""A launch of a user's Triton kernel, as a node that PyTorch's side runs."""

import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

import reprise as rp
from reprise.torch import _private
from reprise.torch._expressions import SYMBOLIC
from reprise.torch._host_calls import HostCall
from reprise.torch._record.aliases import traced
from reprise.torch._record.patches import Patches
from reprise.torch._record.tracer import Tracer


def trace_kernels(patches: Patches, tracer: Tracer) -> None:
    if "triton" not in sys.modules:
        return
    interface = sys.modules["triton"].runtime.KernelInterface

    def with_grid(original: Callable[..., Any], kernel: Any, grid: Any) -> Callable[..., None]:
        return lambda *args, **kwargs: _launch(tracer, original, kernel, grid, args, kwargs)

    patches.function(interface, "__getitem__", with_grid)


def _launch(
    tracer: Tracer, with_grid: Any, kernel: Any, grid: Any, args: Any, kwargs: dict[str, Any]
) -> None:
    """Nothing says what a kernel writes, so it gets a copy of each memory, which is then kept."""
    grids = _grids(kernel, grid, args, kwargs) if callable(grid) else [({}, tuple(grid))]
    choices = [choice for choice, _ in grids]
    given = [*args, *kwargs.values()]
    aliases = {i: tracer.alias(x) for i, x in enumerate(given) if isinstance(x, Tensor)}
    wholes = list(dict.fromkeys(alias.whole for alias in aliases.values()))
    places = {
        i: (list(alias.fake.shape), list(alias.fake.stride()), alias.fake.storage_offset())
        for i, alias in aliases.items()
    }
    numbers = {i: x for i, x in enumerate(given) if isinstance(x, SYMBOLIC)}
    memories = {i: (wholes.index(alias.whole), alias.fake.dtype) for i, alias in aliases.items()}
    constants = [None if i in aliases or i in numbers else x for i, x in enumerate(given)]

    def run(
        tensors: Any, strides: Any, own_places: Any, own_numbers: Any, sizes: Any
    ) -> list[Tensor]:
        copies = [
            x.new_empty_strided(x.shape, own).copy_(x)
            for x, own in zip(tensors, strides, strict=True)
        ]
        values = list(constants)
        for (i, (memory, dtype)), place in zip(memories.items(), own_places, strict=True):
            whole = copies[memory]
            values[i] = (whole if whole.dtype == dtype else whole.view(dtype)).as_strided(*place)
        for i, number in zip(numbers, own_numbers, strict=True):
            values[i] = number

        def own_grid(chosen: Mapping[str, Any]) -> tuple[int, ...]:
            for choice, its_sizes in zip(choices, sizes, strict=True):
                if all(chosen[key] == value for key, value in choice.items()):
                    return tuple(its_sizes)
            raise rp.InvalidState(f"triton::{name} was tuned to a config that is not in its list")

        keywords = dict(zip(kwargs, values[len(args) :], strict=True))
        with_grid(kernel, own_grid)(*values[: len(args)], **keywords)
        return copies

    name = getattr(kernel, "__name__", None) or getattr(
        getattr(kernel, "fn", None), "__name__", "kernel"
    )
    with _private.outside_tracing():
        operands = (
            [tracer.node_of(whole) for whole in wholes],
            tracer.node([list(whole.fake.stride()) for whole in wholes]),
            tracer.node(list(places.values())),
            tracer.node(list(numbers.values())),
            tracer.node([list(sizes) for _, sizes in grids]),
        )
        call = HostCall(f"triton::{name}", run, "it is a Triton kernel", has_effects=True)
        results = tracer.results(tracer.add(call, operands, {}, [whole.fake for whole in wholes]))
    for whole, result in zip(wholes, results, strict=True):
        tracer.write(whole, traced(result.alias))


def _grids(
    kernel: Any, grid: Callable[..., Any], args: Any, kwargs: dict[str, Any]
) -> list[tuple[dict[str, Any], Any]]:
    """Returns the grid for each choice of the tuner's. What it closes over lasts only a trace."""
    runtime = sys.modules["triton"].runtime
    given = dict(zip(kernel.arg_names, args, strict=False)) | kwargs
    cases: list[tuple[dict[str, Any], dict[str, Any]]] = [({}, given)]
    while isinstance(kernel, runtime.Autotuner | runtime.Heuristics):
        if isinstance(kernel, runtime.Autotuner):
            configs = [config.kwargs for config in kernel.configs]
            cases = [(choice | x, named | x) for choice, named in cases for x in configs]
        else:
            for _, named in cases:
                for key, heuristic in kernel.values.items():
                    named[key] = heuristic(named)
        kernel = kernel.fn
    parameters = inspect.signature(kernel.fn).parameters
    defaults = {key: parameter.default for key, parameter in parameters.items()}
    return [
        ({key: x for key, x in choice.items() if key in parameters}, grid(defaults | named))
        for choice, named in cases
    ]
