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
from torch._functorch.partitioners import _is_tangent, min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch.autograd import forward_ad

import reprise as rp
from reprise.torch import _blocks
from reprise.torch._assembly import Step
from reprise.torch._decompositions import decompositions
from reprise.torch._pairs import rewrite_pairs
from reprise.torch._saved_values import mark_saved_values, save_copies_of_written_inputs
from reprise.torch._sizes import Symbols, with_sizes

# How many sets of sizes of one graph keep their programs. The least recently used is dropped.
MAX_STEPS = 8

_AOT_SETTINGS = {
    # A saved view would cost the host a call at each step, and one made again costs nothing.
    "recompute_views": True,
    # Eager training runs its backward pass outside autocast.
    "backward_pass_autocast": "off",
    # On a GPU, checkpoints would draw from generators of their own, which no seed reaches again.
    "graphsafe_rng_functionalization": False,
}


class CompiledGraph:
    """A graph, which becomes a `Step` for each set of sizes it meets."""

    def __init__(self, module: fx.GraphModule, phase: rp.Phase) -> None:
        symbols = Symbols(module.graph)

        @functools.lru_cache(MAX_STEPS)
        def step_for(sizes: tuple[float, ...], **blocks: Any) -> Step:
            return Step(module, with_sizes(module, symbols.bind(sizes)), phase, **blocks)

        self._symbols = symbols
        self._step_for = step_for
        # AOTAutograd then passes one list, which the step empties so that it can free its inputs.
        # Dynamo's wrappers would not copy an attribute of the class.
        self._boxed_call = True

    def _run(self, inputs: list[Any], **blocks: Any) -> Sequence[Any]:
        if forward_ad._current_level >= 0:
            _refuse_dual_tensors(inputs)
        # The graph holds autocast's casts already.
        with torch._C._DisableAutocast():
            return self._step_for(self._symbols.read(inputs), **blocks).run(inputs)


class ForwardGraph(CompiledGraph):
    """The graph of inference, or the first of training's two."""

    def __init__(self, module: fx.GraphModule, *, may_fill_blocks: bool) -> None:
        super().__init__(module, rp.Phase.forward)
        self._may_fill_blocks = may_fill_blocks

    def __call__(self, inputs: list[Any]) -> Sequence[Any]:
        # Hooks on saved tensors expect the values themselves, and would lose a block's label.
        has_hooks = torch._C._autograd._top_saved_tensors_default_hooks(True) is not None
        return self._run(inputs, fills_blocks=self._may_fill_blocks and not has_hooks)


class BackwardGraph(CompiledGraph):
    """The second of training's graphs."""

    def __init__(self, module: fx.GraphModule) -> None:
        super().__init__(module, rp.Phase.backward)
        self._first_block = _blocks.count_saved_numbers(module.graph)
        traced = module.graph.find_nodes(op="placeholder")
        # From the end, as blocks may stand for some of the inputs before them.
        self._gradients = [i for i, node in enumerate(traced, -len(traced)) if _is_tangent(node)]

    def __call__(self, inputs: list[Any]) -> Sequence[Any]:
        if self._gradients and torch.is_grad_enabled():
            # PyTorch notices only where a saved value needs a gradient, and else drops those terms.
            raise rp.InvalidState(
                "a compiled graph has no gradients of gradients: leave out create_graph=True, or "
                "run this part of the model eagerly"
            )
        for index in self._gradients:
            inputs[index] = _materialized(inputs[index])
        return self._run(inputs, blocks=_blocks.read_labels(inputs, self._first_block))


def _refuse_dual_tensors(inputs: Sequence[Any]) -> None:
    tensors = (x for x in inputs if isinstance(x, torch.Tensor))
    if any(forward_ad.unpack_dual(x).tangent is not None for x in tensors):
        raise rp.InvalidArgument(
            "a compiled graph would drop the tangent of a dual tensor: compile a function that "
            "calls torch.func.jvp instead"
        )


def _materialized(gradient: Any) -> Any:
    """Autograd may pass zeros without memory, or values with a flag in place of their negation."""
    if isinstance(gradient, torch.Tensor) and (gradient.is_neg() or gradient._is_zerotensor()):
        return gradient.clone()
    return gradient


def _partition(
    joint: fx.GraphModule, inputs: Any, *, num_fwd_outputs: int, **options: Any
) -> tuple[fx.GraphModule, fx.GraphModule]:
    rewrite_pairs(joint)
    forward, backward = min_cut_rematerialization_partition(
        joint, inputs, num_fwd_outputs=num_fwd_outputs, **options
    )
    save_copies_of_written_inputs(forward, backward.graph, first=num_fwd_outputs)
    mark_saved_values(forward.graph, first=num_fwd_outputs)
    _blocks.note_slots(forward.graph, backward.graph, first=num_fwd_outputs)
    return forward, backward


def _compile_forward(module: fx.GraphModule, _: Any, *, may_fill_blocks: bool) -> CompiledGraph:
    metadata = TracingContext.get().fw_metadata
    assert metadata is not None
    # PyTorch offers saved values to be overwritten, and then refuses `retain_graph`. None ever is.
    if metadata.bw_donated_idxs:
        metadata.bw_donated_idxs.clear()
    if may_fill_blocks:
        # PyTorch would mark the symbolic sizes of saved values by index, for compiled autograd.
        metadata.dynamic_saved_tensors_idxs.clear()
    return ForwardGraph(module, may_fill_blocks=may_fill_blocks)


def _compile_inference(module: fx.GraphModule, _: Any) -> CompiledGraph:
    rewrite_pairs(module)
    return ForwardGraph(module, may_fill_blocks=False)


def backend(module: fx.GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
    """Compiles a graph of Dynamo's. `torch.compile(model, backend="reprise")` finds it by name."""
    may_fill_blocks = _blocks.are_allowed(module.graph, example_inputs)
    compile_graph = aot_autograd(
        fw_compiler=functools.partial(_compile_forward, may_fill_blocks=may_fill_blocks),
        bw_compiler=lambda graph, _: BackwardGraph(graph),
        inference_compiler=_compile_inference,
        partition_fn=_partition,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    with aot_config.patch(_AOT_SETTINGS):
        compiled: Callable[..., Any] = compile_graph(module, example_inputs)
    return compiled
