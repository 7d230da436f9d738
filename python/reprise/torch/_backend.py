"""What `torch.compile` calls.

AOTAutograd turns the user's code into a forward and a backward graph of ATen ops, and answers for
aliasing, autocast and the values saved between the two. From there a graph goes this way:

    _pairs → partition → _sizes → _templates, _running_statistics → _support → _stages → _assembly
    └─ once ─────────┘   └─ once for each set of sizes ──────────────────────────────────────────┘
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config as aot_config
from torch._functorch.partitioners import min_cut_rematerialization_partition

import reprise as rp
from reprise.torch._assembly import Step, mark_saved_values
from reprise.torch._decompositions import decompositions
from reprise.torch._pairs import rewrite_pairs
from reprise.torch._sizes import Symbols, with_sizes

# How many sets of sizes of one graph keep their programs. The least recently used is dropped.
MAX_STEPS = 8


class CompiledGraph:
    """A forward or a backward graph, which becomes a `Step` for each set of sizes it meets."""

    def __init__(self, module: fx.GraphModule, phase: rp.Phase) -> None:
        symbols = Symbols(module.graph)

        @functools.lru_cache(MAX_STEPS)
        def step_for(sizes: tuple[float, ...]) -> Step:
            return Step(module, with_sizes(module, symbols.bind(sizes)), phase)

        self._symbols = symbols
        self._step_for = step_for
        # AOTAutograd then passes one list, which the step empties so that it can free its inputs.
        # Dynamo's wrappers would not copy an attribute of the class.
        self._boxed_call = True

    def __call__(self, inputs: list[Any]) -> Sequence[Any]:
        # The graph holds autocast's casts already.
        with torch._C._DisableAutocast():
            return self._step_for(self._symbols.read(inputs)).run(inputs)


def _partition(
    joint: fx.GraphModule, inputs: Any, *, num_fwd_outputs: int, **options: Any
) -> tuple[fx.GraphModule, fx.GraphModule]:
    rewrite_pairs(joint)
    forward, backward = min_cut_rematerialization_partition(
        joint, inputs, num_fwd_outputs=num_fwd_outputs, **options
    )
    mark_saved_values(forward.graph, first=num_fwd_outputs)
    return forward, backward


def _compile_inference(module: fx.GraphModule, _: Any) -> CompiledGraph:
    rewrite_pairs(module)
    return CompiledGraph(module, rp.Phase.forward)


def backend(module: fx.GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
    """Compiles a graph of Dynamo's. `torch.compile(model, backend="reprise")` finds it by name."""
    compile_graph = aot_autograd(
        fw_compiler=lambda graph, _: CompiledGraph(graph, rp.Phase.forward),
        bw_compiler=lambda graph, _: CompiledGraph(graph, rp.Phase.backward),
        inference_compiler=_compile_inference,
        partition_fn=_partition,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    # A saved view would cost the host a call at each step, and one made again costs nothing.
    # Eager training runs its backward pass outside autocast.
    with aot_config.patch(recompute_views=True, backward_pass_autocast="off"):
        compiled: Callable[..., Any] = compile_graph(module, example_inputs)
    return compiled
