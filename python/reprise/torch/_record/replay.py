"""A trace as it serves calls: what it checks, and where its inputs and results go."""

import functools
import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import reprise as rp
from reprise.torch import _keyed as keyed
from reprise.torch import _private
from reprise.torch import _private_tracing as private
from reprise.torch._arena import Arena, Tenant, arena_of
from reprise.torch._devices import Settings, open_device
from reprise.torch._expressions import evaluator
from reprise.torch._forms import known_form
from reprise.torch._launch import Allocate
from reprise.torch._padded_steps import PaddedStep, PaddedSteps
from reprise.torch._padding import Sizes
from reprise.torch._record import trees
from reprise.torch._record.arguments import Arguments
from reprise.torch._record.gradients import (
    Buffers,
    GradientOf,
    NewGradientOf,
    barred_from_backward,
    read_gradient,
)
from reprise.torch._record.tracing import RANDOM_KEY, Argument, Computed, Container, Output, Trace


class Replay:
    def __init__(self, trace: Trace, key: tuple[Any, ...], buffers: Buffers) -> None:
        self.key = key
        self.watch = trace.watch
        self.communication = trace.communication
        self.last_call = 0
        self._trace = trace
        self._buffers = buffers
        tracer = trace.tracer
        late = [symbol for symbol, _ in trace.settings]
        early = [symbol for symbol in tracer.symbols if symbol not in late]
        self.symbol_count = len(early)
        self._places = [trace.pattern.index(symbol) for symbol in early]
        self._pattern = evaluator(early, trace.pattern)
        self._conditions = evaluator(early + late, private.conditions_of(tracer.shapes))
        self._steps = PaddedSteps([trace.module], tracer.fakes, early + late, is_recorded=True)
        self._computed = evaluator(
            early + late, [x.expression if isinstance(x, Computed) else None for x in trace.leaves]
        )
        self._with_history = [
            i for i, x in enumerate(trace.leaves) if isinstance(x, Output) and x.requires_grad
        ]

        nodes = trace.module.graph.find_nodes(op="placeholder")
        sources = [tracer.sources[node] for node in nodes]

        def of_kind(kind: type) -> list[tuple[int, Any]]:
            return [(place, x) for place, x in enumerate(sources) if isinstance(x, kind)]

        self._inputs = [x if isinstance(x, Tensor) else None for x in sources]
        self._state = [x for _, x in of_kind(Tensor)]
        self._arguments = [
            (i, x.number, nodes[i] in tracer.written)
            for i, x in of_kind(Argument)
            if nodes[i].users
        ]
        self._old_gradients = [(place, x.owner) for place, x in of_kind(GradientOf)]
        read = {id(owner) for _, owner in self._old_gradients}
        self._new_gradients = [
            (i, x.owner, nodes[i].meta["val"], id(x.owner) not in read)
            for i, x in of_kind(NewGradientOf)
        ]
        self._key_place = next((place for place, x in enumerate(sources) if x is RANDOM_KEY), None)
        self._written_state = [x for i, x in of_kind(Tensor) if nodes[i] in tracer.written]
        places = {node: place for place, node in enumerate(nodes)}
        trace.gradients.fresh = [(owner, places[node]) for owner, node in trace.new_gradients]
        self._has_forms = private.form_check(self._tensors())
        self._addresses: list[int] = []
        self._storages: dict[int, list[tuple[Tensor, bool]]] = {}

    def _tensors(self) -> list[Any]:
        return [*self._state, *(read_gradient(owner) for _, owner in self._old_gradients)]

    def values_for(self, arguments: Arguments) -> list[float] | None:
        """Returns the values of the arguments' symbols, if the trace holds for them."""
        values = [arguments.numbers[place] for place in self._places]
        if self._pattern(*values) != arguments.numbers:
            return None
        try:
            return values if all(self._conditions(*values, *self._settings())) else None
        except ArithmeticError:
            return None

    def has_same_gradients(self) -> bool:
        return self._trace.gradients.holds()

    def has_same_tensors(self) -> bool:
        twins = self._trace.tracer.twins
        return bool(self._has_forms(*self._tensors())) and all(a.is_set_to(b) for a, b in twins)

    def _settings(self) -> list[float]:
        return [read() for _, read in self._trace.settings]

    def run(self, arguments: Arguments, values: list[float], *, is_new: bool) -> Any:
        """It `is_new` if this very call has traced it."""
        trace = self._trace
        with _private.without_autocast(), torch.no_grad():
            try:
                for x in trace.tracer.moved:
                    # Whoever else holds the old memory must keep the old values.
                    if private.is_shared(x):
                        x.data = x.data.clone()
                self._check_overlap(arguments)
                values = values + self._settings()
                padded, places, arena = self._prepare(values)
            except BaseException:
                if is_new:
                    trace.undo()
                raise
            for function, args in trace.before:
                function(*args)
            if trace.before:
                values[self.symbol_count :] = self._settings()
            try:
                with arena.lock:
                    outputs = self._launch(padded, places, arguments, Sizes(values, padded.planned))
            except (rp.IndexOutOfRange, rp.CheckFailed):
                self._clear_spoiled_gradients()
                raise
        numbers = self._computed(*values)
        found = {Output: outputs, Argument: arguments.leaves, Container: arguments.containers}
        leaves = [
            number if isinstance(source, Computed) else found[type(source)][source.number]
            for source, number in zip(trace.leaves, numbers, strict=True)
        ]
        for place in self._with_history:
            leaves[place] = barred_from_backward(leaves[place])
        result, effects = trees.build(trace.tree, iter(leaves))
        for function, args in effects:
            function(*args)
        return result

    def _clear_spoiled_gradients(self) -> None:
        """A bad batch has added NaN to what was accumulated, and the next update would use it."""
        gradients = [read_gradient(owner) for _, owner in self._old_gradients]
        sums = [x for x in gradients if x is not None]
        if any(x.isnan().any() for x in sums):
            for x in sums:
                x.zero_()

    def _prepare(self, values: list[float]) -> tuple[PaddedStep, dict[int, Allocate], Arena]:
        padded = self._steps.in_range(values)
        if padded is not None:
            try:
                return padded, *self._places_of(padded, padded.step.settings)
            except torch.OutOfMemoryError:
                pass  # The true sizes may still fit.
        padded = self._steps.exact(values)
        return padded, *self._places_of(padded, padded.step.settings)

    def _places_of(
        self, padded: PaddedStep, settings: Settings
    ) -> tuple[dict[int, Allocate], Arena]:
        """Plans the step, and gives each argument a place at which every call has it."""
        if settings not in padded.places:
            nodes = padded.step.graph.inputs
            arena = arena_of(settings.device, settings.stream, "inputs")
            wanted = [place for place, _, _ in self._arguments]
            wanted += [] if self._key_place is None else [self._key_place]
            forms = {place: known_form(nodes[place]) for place in wanted}
            own = {place: form for place, form in forms.items() if form.device == settings.device}
            places = dict(zip(own, arena.place([Tenant(x) for x in own.values()]), strict=True))
            for place in forms.keys() - own.keys():
                x = forms[place]
                options = {"dtype": x.dtype, "device": x.device}
                places[place] = functools.partial(
                    torch.empty_strided, x.shape, x.strides, **options
                )
            padded.step.prepare(
                settings, self._gather(padded, places, Sizes(padded.planned, padded.planned))
            )
            padded.places[settings] = places, arena
        found: tuple[dict[int, Allocate], Arena] = padded.places[settings]
        return found

    def _gather(self, padded: PaddedStep, places: dict[int, Allocate], sizes: Sizes) -> list[Any]:
        inputs = self._inputs.copy()
        for place, allocate in places.items():
            inputs[place] = allocate()
        for place, owner in self._old_gradients:
            inputs[place] = read_gradient(owner)
        for place, owner, like, replaces in self._new_gradients:
            inputs[place] = self._buffers.take(owner, like, replaces=replaces)
        device, stream, *_ = padded.step.settings
        return [
            *inputs,
            *(x.kept(sizes.true, device, stream) for x in padded.graphs[0].tables),
            sizes,
        ]

    def _launch(
        self, padded: PaddedStep, places: dict[int, Allocate], arguments: Arguments, sizes: Sizes
    ) -> list[Any]:
        (graph,), inputs = padded.graphs, self._gather(padded, places, sizes)
        for place, index, _ in self._arguments:
            if region := graph.inputs.get(place):
                region.fill(inputs[place], arguments.leaves[index], sizes)
            else:
                inputs[place].copy_(arguments.leaves[index])
        if self._key_place is not None:
            keyed.draw_key_into(inputs[self._key_place])
        if ranks := self.communication.ranks:
            ranks.device = open_device(padded.step.settings)
        outputs = padded.step.run(inputs.copy())
        torch.autograd.graph.increment_version(self._written_state)
        self._trace.gradients.apply(inputs)
        for place, index, is_written in self._arguments:
            if is_written:
                region = graph.inputs.get(place)
                arguments.leaves[index].copy_(
                    region.unpad(inputs[place], sizes) if region else inputs[place]
                )
        # The arena is the next step's.
        return [
            graph.unpad(i, x, sizes)
            if i in graph.outputs
            else x.clone()
            if isinstance(x, Tensor)
            else x
            for i, x in enumerate(outputs)
        ]

    def _check_overlap(self, arguments: Arguments) -> None:
        """The graph takes each input as a memory of its own."""
        addresses = list(map(Tensor.data_ptr, self._state))
        if addresses != self._addresses:
            written = set(map(id, self._written_state))
            self._storages = defaultdict(list)
            for x in self._state:
                self._storages[x.untyped_storage().data_ptr()].append((x, id(x) in written))
            for sharers in self._storages.values():
                _refuse_overlap(sharers)
            self._addresses = addresses
        given = defaultdict(list)
        for _, index, is_written in self._arguments:
            x = arguments.leaves[index]
            given[x.untyped_storage().data_ptr()].append((x, is_written))
        for address, sharers in given.items():
            for other in self._storages.get(address, ()):
                _refuse_overlap([*sharers, other])
            _refuse_overlap(sharers)


def _refuse_overlap(sharers: Sequence[tuple[Tensor, bool]]) -> None:
    """Takes tensors of one storage, each with whether it is written."""
    if len(sharers) < 2 or not any(is_written for _, is_written in sharers):
        return
    spans = sorted(((*_span(x), x, w) for x, w in sharers if x.numel()), key=operator.itemgetter(0))
    open_spans: list[Any] = []
    for span in spans:
        open_spans = [*(x for x in open_spans if x[1] > span[0]), span]
        for other in open_spans[:-1]:
            if (other[3] or span[3]) and _private.may_overlap(other[2], span[2]):
                raise rp.InvalidArgument(
                    f"reprise.torch.record: the step writes a tensor of {list(span[2].shape)} or "
                    f"{list(other[2].shape)} that overlaps the other. Take the view inside the "
                    "step, or use a clone"
                )


def _span(x: Tensor) -> tuple[int, int]:
    last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    return x.data_ptr(), x.data_ptr() + (last + 1) * x.itemsize
