"""What `torch.compile` calls.

AOTAutograd turns the user's code into a forward and a backward graph of ATen ops, and answers for
aliasing, autocast and the values saved between the two. From there a graph goes this way:

    once:                        _pairs, _draws → partition
    once for each set of sizes:  _sizes → _templates, _running_statistics → _support → _stages →
                                 _assembly
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.autograd import forward_ad

import reprise as rp
from reprise.torch import _blocks, _private
from reprise.torch._assembly import Step
from reprise.torch._coverage import run_eagerly
from reprise.torch._decompositions import decompositions
from reprise.torch._draws import Draws
from reprise.torch._eager_tracing import REPLACEMENTS
from reprise.torch._nodes import is_draw
from reprise.torch._options import check_options, leaves_draws_to_pytorch
from reprise.torch._overlap import (
    OverlapError,
    OverlapGuard,
    check_written_inputs,
    check_written_views,
)
from reprise.torch._pairs import rewrite_pairs
from reprise.torch._saved_values import mark_saved_values, save_copies_of_written_inputs
from reprise.torch._sizes import Symbols, with_sizes

# How many sets of sizes of one graph keep their programs. The least recently used is dropped.
MAX_STEPS = 8


class CompiledGraph:
    """A graph, which becomes a `Step` for each set of sizes it meets."""

    def __init__(self, module: fx.GraphModule, phase: rp.Phase) -> None:
        symbols = Symbols(module.graph)

        @functools.lru_cache(MAX_STEPS)
        def step_for(sizes: tuple[float, ...], **blocks: Any) -> Step:
            return Step(module, with_sizes(module, symbols.bind(sizes)), phase, **blocks)

        self._symbols = symbols
        self._step_for = step_for
        # The step empties it, so that it can free its inputs.
        _private.take_inputs_as_list(self)

    def _run(self, inputs: list[Any], sizes: tuple[float, ...], **blocks: Any) -> Sequence[Any]:
        if _private.is_in_dual_level():
            _refuse_dual_tensors(inputs)
        # The graph holds autocast's casts already.
        with _private.without_autocast():
            return self._step_for(sizes, **blocks).run(inputs)


class ForwardGraph(CompiledGraph):
    """The graph of inference, or the first of training's two."""

    def __init__(self, module: fx.GraphModule, *, may_fill_blocks: bool) -> None:
        super().__init__(module, rp.Phase.forward)
        self._may_fill_blocks = may_fill_blocks
        self._overlap = OverlapGuard(module.graph, _private.written_inputs())

    def __call__(self, inputs: list[Any]) -> Sequence[Any]:
        sizes = self._symbols.read(inputs)
        self._overlap.check(inputs, sizes)
        # Hooks on saved tensors expect the values themselves, and would lose a block's label.
        has_hooks = _private.has_saved_tensors_hooks()
        return self._run(inputs, sizes, fills_blocks=self._may_fill_blocks and not has_hooks)


class BackwardGraph(CompiledGraph):
    """The second of training's graphs."""

    def __init__(self, module: fx.GraphModule) -> None:
        super().__init__(module, rp.Phase.backward)
        self._first_block = _blocks.count_saved_numbers(module.graph)
        traced = module.graph.find_nodes(op="placeholder")
        # From the end, as blocks may stand for some of the inputs before them.
        self._gradients = [
            i for i, node in enumerate(traced, -len(traced)) if _private.is_gradient_input(node)
        ]

    def __call__(self, inputs: list[Any]) -> Sequence[Any]:
        if self._gradients and _private.is_making_graph():
            # PyTorch notices only on the way to a saved value, and else drops those terms.
            raise rp.InvalidState(
                "a compiled graph has no gradients of gradients: leave out create_graph=True, or "
                "run this part of the model eagerly"
            )
        for index in self._gradients:
            inputs[index] = _materialized(inputs[index])
        blocks = _blocks.read_labels(inputs, self._first_block)
        return self._run(inputs, self._symbols.read(inputs), blocks=blocks)


def _refuse_dual_tensors(inputs: Sequence[Any]) -> None:
    tensors = (x for x in inputs if isinstance(x, torch.Tensor))
    if any(forward_ad.unpack_dual(x).tangent is not None for x in tensors):
        raise rp.InvalidArgument(
            "a compiled graph would drop the tangent of a dual tensor: compile a function that "
            "calls torch.func.jvp instead"
        )


def _materialized(gradient: Any) -> Any:
    """Autograd may pass zeros without memory, or values with a flag in place of their negation."""
    if isinstance(gradient, torch.Tensor) and (
        gradient.is_neg() or _private.is_zero_tensor(gradient)
    ):
        return gradient.clone()
    return gradient


def _rewrite(module: fx.GraphModule, learned: Sequence[int], *, takes_draws: bool) -> Draws:
    """Takes a joint graph, or one that has no backward."""
    forward = (node for node in module.graph.nodes if not _private.is_of_backward(node))
    draws = Draws(module.graph, forward if takes_draws else (), learned)
    rewrite_pairs(module, draws)
    draws.rewrite()
    module.graph.eliminate_dead_code()
    module.recompile()
    return draws


def _take_draws_of_backward(backward: fx.GraphModule) -> None:
    """Those of a custom gradient are new at each backward pass, and so have their own key."""
    draws = Draws(backward.graph, backward.graph.nodes)
    draws.rewrite()
    draws.draw_key_in(backward)


def _partition(
    joint: fx.GraphModule, inputs: Any, *, takes_draws: bool, num_fwd_outputs: int, **options: Any
) -> tuple[fx.GraphModule, fx.GraphModule]:
    _private.tag_custom_gradients(filter(is_draw, joint.graph.nodes))
    # PyTorch runs the two parts of a region itself, and has no keyed ops.
    takes_draws = takes_draws and not _private.is_nested_region(inputs)
    draws = _rewrite(joint, _private.learned_joint_inputs(inputs), takes_draws=takes_draws)
    forward, backward = _private.partition(
        joint,
        inputs,
        filter(is_draw, joint.graph.nodes),
        num_fwd_outputs=num_fwd_outputs,
        **options,
    )
    _drop_effects_of_the_other(forward, is_backward=False)
    _drop_effects_of_the_other(backward, is_backward=True)
    draws.draw_key_in(forward)
    if takes_draws:
        _take_draws_of_backward(backward)
    save_copies_of_written_inputs(forward, backward.graph, first=num_fwd_outputs)
    mark_saved_values(forward.graph, first=num_fwd_outputs)
    _blocks.note_slots(forward.graph, backward.graph, first=num_fwd_outputs)
    return forward, backward


def _drop_effects_of_the_other(module: fx.GraphModule, *, is_backward: bool) -> None:
    """The partitioner leaves a draw or an assertion in each graph that has its operands."""

    def is_kept(node: fx.Node) -> bool:
        if is_draw(node) or node.target in _private.ASSERTIONS:
            return _private.is_of_backward(node) == is_backward
        return bool(node.is_impure())

    module.graph.eliminate_dead_code(is_kept)
    module.recompile()


def _compile_forward(module: fx.GraphModule, _: Any, *, may_fill_blocks: bool) -> CompiledGraph:
    check_written_inputs(module.graph)
    _private.decline_saved_tensors()
    if may_fill_blocks:
        _private.forget_saved_tensors()
    return ForwardGraph(module, may_fill_blocks=may_fill_blocks)


def _compile_inference(module: fx.GraphModule, _: Any, *, takes_draws: bool) -> CompiledGraph:
    check_written_inputs(module.graph)
    _rewrite(module, _private.learned_inputs(), takes_draws=takes_draws).draw_key_in(module)
    return ForwardGraph(module, may_fill_blocks=False)


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, object] | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """Compiles a graph of Dynamo's. `torch.compile(model, backend="reprise")` finds it by name.

    The keywords are those that `torch.compile` passes on. They are Inductor's, and change nothing,
    save that with the option `fallback_random` PyTorch draws the random numbers, as in eager.
    """
    check_options(mode, options)
    # Compiled autograd could neither trace nor run a keyed op.
    takes_draws = not (leaves_draws_to_pytorch(options) or _private.compiles_autograd())
    may_fill_blocks = _private.may_save_other_tensors(module.graph, example_inputs)
    compile_graph = _private.aot_autograd(
        fw_compiler=functools.partial(_compile_forward, may_fill_blocks=may_fill_blocks),
        bw_compiler=lambda graph, _: BackwardGraph(graph),
        inference_compiler=functools.partial(_compile_inference, takes_draws=takes_draws),
        partition_fn=functools.partial(_partition, takes_draws=takes_draws),
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    try:
        check_written_views(module.graph)
        with _private.aot_settings(), _private.tracing_with(REPLACEMENTS):
            compiled: Callable[..., Any] = compile_graph(module, example_inputs)
    except OverlapError as error:
        return run_eagerly(module, str(error))
    return compiled
