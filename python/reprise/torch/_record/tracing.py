"""Runs the function once on tensors without values, and leaves all else as it was."""

import collections
import contextlib
import gc
import operator
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from reprise._reach import Access, Slot
from reprise.torch import _private
from reprise.torch import _private_tracing as private
from reprise.torch._draws import DRAW_NUMBER, Draws
from reprise.torch._eager_tracing import REPLACEMENTS
from reprise.torch._expressions import SYMBOLIC, expression_of, symbols_in
from reprise.torch._nodes import has_effects, holding, is_draw
from reprise.torch._pairs import rewrite_pairs
from reprise.torch._record import trees
from reprise.torch._record.aliases import Traced, traced
from reprise.torch._record.arguments import Arguments, Varying, order_of
from reprise.torch._record.code_starts import code_starts
from reprise.torch._record.effects import Effect, assign, undo_changes
from reprise.torch._record.errors import OUTSIDE, refusal, refusing
from reprise.torch._record.gradients import GradientPlan, Gradients, read_gradient
from reprise.torch._record.interceptions import Interceptions
from reprise.torch._record.ops import Mode
from reprise.torch._record.ranks import Communication
from reprise.torch._record.tracer import Tracer
from reprise.torch._record.watch import Watch


class Argument(NamedTuple):
    """The leaf of the arguments with this number."""

    number: int


class Container(NamedTuple):
    """The container of the arguments with this number."""

    number: int


class Output(NamedTuple):
    """The graph's output with this number."""

    number: int
    requires_grad: bool


class Computed(NamedTuple):
    """A number that follows from the symbols."""

    expression: Any


RANDOM_KEY = "random key"

# Each call gets its own, even if they hold no tensor.
_PLAIN_CONTAINERS = (
    *(tuple, list, dict, Effect, types.SimpleNamespace),
    *(collections.defaultdict, collections.OrderedDict, collections.Counter),
)


@dataclass(frozen=True)
class Options:
    keep_gradients: bool
    fallback_random: bool


@dataclass
class Trace:
    module: fx.GraphModule
    tracer: Tracer
    pattern: list[Any]
    """For each number of the arguments, its symbol or its only value."""
    settings: list[tuple[Any, Callable[[], float]]]
    watch: Watch
    gradients: GradientPlan
    new_gradients: list[tuple[Tensor, fx.Node]]
    before: list[Effect]
    tree: trees.Tree
    """Of the function's result and its effects."""
    leaves: list[Any]
    """Where each leaf of `tree` comes from."""
    undo: Callable[[], None]
    """Removes the optimizers' new state, if the first replay fails before it has begun."""
    communication: Communication


def trace(
    function: Callable[..., Any],
    arguments: Arguments,
    variables: Sequence[Slot],
    varying: Sequence[Varying | None],
    options: Options,
    communication: Communication,
) -> Trace:
    """The first part of `arguments` is the function's own, and the others are the `variables`.

    It fills in `communication`, and as far as it has come if it fails.
    """
    tracing = _Tracing(options, communication)
    try:
        with refusing(tracing.tracer.shapes):
            return tracing.run(function, arguments, variables, varying)
    except BaseException:
        tracing.optimizers.undo()
        raise


class _Tracing:
    def __init__(self, options: Options, communication: Communication) -> None:
        self._options = options
        self._gradients = Gradients()
        self.tracer: Tracer = Tracer(lambda x: self._gradients.meet(x, self.tracer))
        self._communication = communication
        self._interceptions = Interceptions(self.tracer, self._gradients, communication)
        self._mode = Mode(self.tracer, self._interceptions.data_parallel)
        self._reads = self._interceptions.reads
        self.optimizers = self._interceptions.optimizers
        self._pattern: list[Any] = []
        self._leaves: list[Any] = []
        self._containers: list[Any] = []
        self._outputs: dict[fx.Node, int] = {}

    def run(
        self,
        function: Callable[..., Any],
        arguments: Arguments,
        variables: Sequence[Slot],
        varying: Sequence[Varying | None],
    ) -> Trace:
        tracer, reads = self.tracer, self._reads
        with contextlib.ExitStack() as stack:
            stack.enter_context(_private.outside_tracing())
            (args, kwargs), *values = self._stand_ins(arguments, varying)
            copies = [trees.parts_of(x) for x in self._containers]
            copies = [(keys, dict(attributes), items) for keys, attributes, items in copies]
            for slot, value in zip(variables, values, strict=True):
                stack.callback(assign, slot, slot.read())
                assign(slot, value)
            stack.callback(tracer.detach_real_tensors)
            stack.callback(self._gradients.undo)
            stack.enter_context(self._surroundings())
            try:
                self._reach(function, arguments)
                with self._mode, private.python_dispatcher(), code_starts(reads.on_start):
                    result = function(*args, **kwargs)
            finally:
                effects, written = undo_changes(reads)
            self._check_generators()
            with self._mode, torch.no_grad():
                effects += [
                    *self._interceptions.data_parallel.finish(),
                    *(Effect(setattr, (x, "data", value)) for x, value in tracer.settle()),
                    *self._changes_of_arguments(copies, arguments),
                    *self._interceptions.after,
                ]
                gradients, fresh = self._gradients.finish(
                    tracer, keeps=self._options.keep_gradients
                )
            tree, leaves = self._flatten((result, effects))
        return Trace(
            self._finish_graph(),
            tracer,
            self._pattern,
            self.optimizers.settings,
            self._watch(variables, written),
            gradients,
            fresh,
            self._interceptions.before,
            tree,
            leaves,
            self.optimizers.undo,
            self._communication,
        )

    def _watch(self, variables: Sequence[Slot], written: Sequence[Slot]) -> Watch:
        reads = self._reads
        # What the function sets at every call and never reads does not matter.
        unread = (
            x
            for x in written
            if (id(x.holder) in reads.namespaces or isinstance(x.holder, type))
            and x.key not in reads.loaded
        )
        left_out = {(id(slot.holder), slot.key) for slot in (*variables, *unread)}
        # Nor does what a list holds that it only appends to. It must be the same list, though.
        read = [x for x in reads.slots if x.name in reads.used or not _is_in_sequence(x)]
        slots = (*read, *written, *self.optimizers.slots)
        return Watch(
            (
                x
                for x in slots
                if x.access is Access.LENGTH or (id(x.holder), x.key) not in left_out
            ),
            reads.loaded,
            reads.namespaces,
            reads.used,
        )

    def _stand_ins(self, arguments: Arguments, varying: Sequence[Varying | None]) -> list[Any]:
        tracer = self.tracer
        symbols: dict[object, Any] = {}
        numbers = iter(zip(arguments.numbers, varying, strict=True))

        def number(*, is_size: bool) -> Any:
            value, kind = next(numbers)
            # PyTorch traces other ops for a size of 0 or 1.
            if kind is not None and (value > 1 or not is_size):
                key = (
                    kind,
                    type(value),
                    is_size or (type(value) is int and value > 1 and kind in sized),
                )
                if key not in symbols:
                    symbols[key] = tracer.symbol(value, is_size=key[2])
                value = symbols[key]
            self._pattern.append(expression_of(value))
            return value

        are_sizes = arguments.are_sizes()
        sized = {kind for kind, is_size in zip(varying, are_sizes, strict=True) if is_size}
        for index, x in enumerate(arguments.leaves):
            if not isinstance(x, Tensor):
                stand_in = number(is_size=False)
                self._leaves.append(stand_in if isinstance(stand_in, SYMBOLIC) else x)
                continue
            tracer.fake_of(x)
            shape = [number(is_size=True) for _ in x.shape]
            strides, stride = [0] * len(shape), 1
            for axis in reversed(order_of(x)):
                strides[axis], stride = stride, stride * (shape[axis] or 1)
            fake = tracer.fakes.empty(shape, strides, x.dtype, x.device)
            with torch.inference_mode(False):
                stand_in = traced(tracer.input(Argument(index), fake))
            self._leaves.append(stand_in.requires_grad_(x.requires_grad))
        leaves = iter(self._leaves)
        parts = [trees.build(key[0], leaves, self._containers) for key in arguments.keys]
        self._reads.skipped.update(map(id, self._containers))
        return parts

    @contextlib.contextmanager
    def _surroundings(self) -> Iterator[None]:
        generator_state = torch.get_rng_state()
        torch.clear_autocast_cache()
        try:
            with (
                torch.compiler.set_stance("force_eager"),
                private.as_if_compiling(),
                torch.autograd.set_multithreading_enabled(False),
                _private.tracing_with(REPLACEMENTS),
                self._interceptions.installed(),
            ):
                yield
        finally:
            torch.clear_autocast_cache()
            for generator, state in self._reads.generator_states:
                generator.set_state(state)
            torch.set_rng_state(generator_state)
            for device, state in self._mode.generator_states.items():
                torch.cuda.set_rng_state(state, device)
            for cache in self._reads.caches:
                if trees.holds(gc.get_referents(cache), _is_traced, lambda _: True):
                    cache.cache_clear()

    def _reach(self, function: Callable[..., Any], arguments: Arguments) -> None:
        self._reads.reach(function, "self")
        for container in self._containers:
            _, attributes, items = trees.parts_of(container)
            for x in (*attributes.values(), *items):
                self._reads.reach(x, type(x).__name__)

    def _check_generators(self) -> None:
        for name, line, probe, before in self._reads.generators:
            if probe() != before:
                raise refusal(f"draws from or changes {name}, in the function", OUTSIDE, line)
        defaults = (torch.default_generator, *torch.cuda.default_generators)
        for generator, line in self._mode.generators:
            if not self._reads.existed(generator) and generator not in defaults:
                raise refusal("draws from a generator that it has made", OUTSIDE, line)

    def _changes_of_arguments(self, copies: list[Any], arguments: Arguments) -> Iterator[Effect]:
        for container, (keys, attributes, items) in zip(self._containers, copies, strict=True):
            new_keys, new_attributes, new_items = trees.parts_of(container)
            before, after = [*items, *attributes.values()], [*new_items, *new_attributes.values()]
            if (
                keys != new_keys
                or len(before) != len(after)
                or any(map(operator.is_not, before, after))
            ):
                yield Effect(_refill, (container, new_keys, new_items, dict(new_attributes)))
        for real, stand_in in zip(arguments.leaves, self._leaves, strict=True):
            if isinstance(real, Tensor) and (gradient := read_gradient(stand_in)) is not None:
                yield Effect(torch.autograd.backward, (stand_in, gradient))

    def _flatten(self, results: Any) -> tuple[trees.Tree, list[Any]]:
        given: dict[int, Any] = {id(x): Container(i) for i, x in enumerate(self._containers)}
        given |= {id(x): Argument(i) for i, x in enumerate(self._leaves) if isinstance(x, Tensor)}

        def is_leaf(x: Any) -> bool:
            return id(x) in given or _is_traced(x) or self._gradients.is_first_gradient(x)

        def is_new(x: Any) -> bool:
            return not self._reads.existed(x) and id(x) not in self._reads.copies

        def is_container(x: Any) -> bool:
            is_plain = type(x) in _PLAIN_CONTAINERS
            return is_new(x) and (is_plain or trees.holds(x, is_leaf, is_new))

        flattener = trees.Flattener(is_leaf, is_container)
        tree = flattener.flatten(results)
        return tree, [given.get(id(x)) or self._source_of(x) for x in flattener.leaves]

    def _source_of(self, x: Any) -> Computed | Output:
        if isinstance(x, SYMBOLIC) and symbols_in(expression_of(x)) <= self.tracer.symbols.keys():
            return Computed(expression_of(x))
        index = self._outputs.setdefault(self.tracer.node(x), len(self._outputs))
        return Output(index, isinstance(x, Tensor) and x.requires_grad)

    def _finish_graph(self) -> fx.GraphModule:
        tracer = self.tracer
        tracer.check_data()
        tracer.finish(list(self._outputs))
        module = holding(tracer.graph, tracer.constants)
        inputs = enumerate(tracer.graph.find_nodes(op="placeholder"))
        learned = [i for i, node in inputs if getattr(tracer.sources[node], "requires_grad", False)]
        draws = Draws(
            tracer.graph, () if self._options.fallback_random else tracer.graph.nodes, learned
        )
        with tracer.shapes.suppress_guards():
            tracer.graph.eliminate_dead_code(has_effects)
            rewrite_pairs(module, draws)
            draws.rewrite()
        if draws.key is not None:
            tracer.sources[draws.key] = RANDOM_KEY
        _share_repeated_draws(tracer.graph)
        tracer.graph.eliminate_dead_code(has_effects)
        return module


def _is_in_sequence(slot: Slot) -> bool:
    is_item = slot.access is Access.ITEM and not isinstance(slot.value, list)
    return is_item or slot.access in (Access.LENGTH, Access.CONTENTS)


def _is_traced(x: Any) -> bool:
    return isinstance(x, (Traced, *SYMBOLIC))


def _refill(container: Any, keys: Any, items: list[Any], attributes: dict[str, Any]) -> None:
    trees.refill(container, keys, items)
    for name, value in attributes.items():
        object.__setattr__(container, name, value)


def _share_repeated_draws(graph: fx.Graph) -> None:
    """PyTorch would draw anew for a checkpoint, so the first result is kept."""
    first: dict[int, fx.Node] = {}
    for node in [node for node in graph.nodes if is_draw(node) and DRAW_NUMBER in node.meta]:
        if first.setdefault(node.meta[DRAW_NUMBER], node) is not node:
            node.replace_all_uses_with(first[node.meta[DRAW_NUMBER]])
            graph.erase_node(node)
