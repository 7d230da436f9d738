"""What `torch.compile` calls.

AOTAutograd turns the user's code into a forward and a backward graph of ATen ops, and answers for
aliasing, autocast and the values saved between the two. From there a graph goes this way:

    once:                        _pairs, _draws → partition
    once, if its sizes vary:     _padding
    once for each range:         _division → _recording → Reprise's pipeline → _assembly

The two graphs of training are recorded as one step, unless PyTorch must see each saved value.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.autograd import forward_ad

import reprise as rp
from reprise.torch import _private
from reprise.torch._coverage import run_eagerly
from reprise.torch._decompositions import decompositions
from reprise.torch._division import Division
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
from reprise.torch._padded_calls import PaddedCalls
from reprise.torch._padded_steps import MAX_STEPS
from reprise.torch._pairs import rewrite_pairs
from reprise.torch._progress import progress
from reprise.torch._saved_values import (
    count_saved_numbers,
    find_cargo,
    first_saved,
    mark_saved_values,
    save_a_blank,
    save_copies_of_written_inputs,
)
from reprise.torch._sizes import Symbols
from reprise.torch._step import PendingBackward, Step

_BACKWARD = "reprise_backward"


class CompiledGraph:
    """A graph, which becomes a `Step` for each set of sizes it meets."""

    def __init__(
        self, module: fx.GraphModule, phase: rp.Phase, backward: fx.GraphModule | None = None
    ) -> None:
        """`backward` is a graph that may be planned with this one."""
        symbols = Symbols(module.graph)
        if backward is not None and not symbols.includes(Symbols(backward.graph)):
            backward = None

        @functools.lru_cache(MAX_STEPS)
        def step_for(sizes: tuple[float, ...], with_backward: bool) -> Step:
            bound = symbols.bind(sizes)
            second = (
                Division(backward, bound, rp.Phase.backward) if backward and with_backward else None
            )
            return Step(Division(module, bound, phase), second)

        self._symbols = symbols
        self._backward = backward
        self.step_for = step_for
        # The step empties it, so that it can free its inputs.
        _private.take_inputs_as_list(self)


class ForwardGraph(CompiledGraph):
    """The graph of inference, or the first of training's two."""

    def __init__(self, module: fx.GraphModule, backward: fx.GraphModule | None = None) -> None:
        super().__init__(module, rp.Phase.forward, backward)
        self._overlap = OverlapGuard(module.graph, _private.written_inputs())
        # A backward graph that runs apart could not know how its forward graph was padded.
        is_whole = self._backward is not None or first_saved(module.graph) is None
        self._padded = None
        if is_whole and self._symbols.names:
            self._padded = PaddedCalls(module, self._backward, self._symbols)

    def __call__(self, inputs: list[Any]) -> Sequence[Any]:
        sizes = self._symbols.read(inputs)
        self._overlap.check(inputs, sizes)
        _refuse_dual_tensors(inputs)
        # Hooks on saved tensors expect the values themselves.
        with_backward = not _private.has_saved_tensors_hooks()
        # The graph holds autocast's casts already.
        with _private.without_autocast():
            may_pad = with_backward or self._backward is None
            if self._padded and may_pad and (call := self._padded.step_for(sizes)):
                return call.run(inputs)
            return self.step_for(sizes, with_backward).run(inputs)


class BackwardGraph(CompiledGraph):
    """The second of training's graphs."""

    def __init__(self, module: fx.GraphModule) -> None:
        super().__init__(module, rp.Phase.backward)
        self._first_saved = count_saved_numbers(module.graph)
        traced = module.graph.find_nodes(op="placeholder")
        self._input_count = len(traced)
        # From the end, as a carrier may stand for some of the inputs before them.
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
        _refuse_dual_tensors(inputs)
        pending: PendingBackward | None = find_cargo(inputs, self._first_saved, self._input_count)
        with _private.without_autocast():
            return (pending or self.step_for(self._symbols.read(inputs), False)).run(inputs)


def _refuse_dual_tensors(inputs: Sequence[Any]) -> None:
    if not _private.is_in_dual_level():
        return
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
    joint: fx.GraphModule,
    inputs: Any,
    *,
    takes_draws: bool,
    may_join: bool,
    num_fwd_outputs: int,
    **options: Any,
) -> tuple[fx.GraphModule, fx.GraphModule]:
    _private.tag_custom_gradients(filter(is_draw, joint.graph.nodes))
    # PyTorch runs the two parts of a region itself, and has no keyed ops.
    if _private.is_nested_region(inputs):
        takes_draws = may_join = False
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
    if may_join and Symbols(forward.graph).names:
        save_a_blank(forward, backward, first=num_fwd_outputs)
    save_copies_of_written_inputs(forward, backward.graph, first=num_fwd_outputs)
    mark_saved_values(forward.graph, first=num_fwd_outputs)
    forward.meta[_BACKWARD] = backward
    return forward, backward


def _drop_effects_of_the_other(module: fx.GraphModule, *, is_backward: bool) -> None:
    """The partitioner leaves a draw or an assertion in each graph that has its operands."""

    def is_kept(node: fx.Node) -> bool:
        if is_draw(node) or node.target in _private.ASSERTIONS:
            return _private.is_of_backward(node) == is_backward
        return bool(node.is_impure())

    module.graph.eliminate_dead_code(is_kept)
    module.recompile()


def _compile_forward(module: fx.GraphModule, _: Any, *, may_join: bool) -> CompiledGraph:
    check_written_inputs(module.graph)
    _private.decline_saved_tensors()
    if may_join:
        _private.forget_saved_tensors()
    return ForwardGraph(module, module.meta.get(_BACKWARD) if may_join else None)


def _compile_inference(module: fx.GraphModule, _: Any, *, takes_draws: bool) -> CompiledGraph:
    check_written_inputs(module.graph)
    _rewrite(module, _private.learned_inputs(), takes_draws=takes_draws).draw_key_in(module)
    return ForwardGraph(module)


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
    may_join = _private.may_save_other_tensors(module.graph, example_inputs)
    compile_graph = _private.aot_autograd(
        fw_compiler=functools.partial(_compile_forward, may_join=may_join),
        bw_compiler=lambda graph, _: BackwardGraph(graph),
        inference_compiler=functools.partial(_compile_inference, takes_draws=takes_draws),
        partition_fn=functools.partial(_partition, takes_draws=takes_draws, may_join=may_join),
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    try:
        check_written_views(module.graph)
        with (
            progress("tracing the graph"),
            _private.aot_settings(),
            _private.tracing_with(REPLACEMENTS),
        ):
            compiled: Callable[..., Any] = compile_graph(module, example_inputs)
    except OverlapError as error:
        return run_eagerly(module, str(error))
    return compiled
