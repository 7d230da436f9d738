"""A graph, or a forward and its backward graph, at one set of sizes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, fx

import reprise as rp
from reprise.torch import _coverage, _private
from reprise.torch._arena import place_in_arena
from reprise.torch._assembly import Assembly, Staged
from reprise.torch._devices import Settings, open_device, tf32_switches
from reprise.torch._division import Division
from reprise.torch._forms import Expected, known_form
from reprise.torch._launch import allocator_of_block, allocator_of_result
from reprise.torch._nodes import outputs_of
from reprise.torch._progress import progress
from reprise.torch._recording import ALIGNMENT_BYTES, Memory, Recorder
from reprise.torch._saved_values import Handover, carrier_of, count_saved_numbers, first_saved
from reprise.torch._twins import BACKWARD

Strides = tuple[int, ...]


class Step:
    """It has a plan for each stream, setting and set of strides that it meets."""

    def __init__(
        self, graph: Division, backward: Division | None = None, *, uses_arena: bool = False
    ) -> None:
        """It leaves `backward` to a step of its own if planning the two together gains nothing.

        If it `uses_arena`, its results last until the next such step, and each input has the same
        strides at every call.
        """
        self.graph = graph
        self.uses_arena = uses_arena
        self.backward: Division | None = None
        self.handover = Handover({}, {})
        if backward is not None and backward.device == graph.device:
            self._join(backward)
        self._tf32_switches = tf32_switches(
            [*graph.in_reprise, *(self.backward.in_reprise if self.backward else ())]
        )
        self._tensors = [i for i, node in enumerate(graph.inputs) if graph.is_taken(node)]
        # Dynamo guards the inputs of a forward graph.
        self._unguarded = {
            index: Expected(known_form(graph.inputs[index]), graph.inputs[index].name)
            for index in self._tensors
            if graph.phase == rp.Phase.backward
        }
        self._may_be_strided = [] if uses_arena else self._tensors
        self._plans: dict[tuple[Settings, tuple[Strides, ...]], _Plan] = {}

    @property
    def settings(self) -> Settings:
        """What a call would run with now."""
        return Settings.current(self.graph.device, self._tf32_switches)

    def run(self, inputs: list[Any]) -> Sequence[Any]:
        """Returns the graph's outputs, and leaves `inputs` empty."""
        settings = self.settings
        if not settings.is_current:
            with settings.made_current():
                return self.run(inputs)
        for index, expected in self._unguarded.items():
            inputs[index] = expected.convert(inputs[index])
        plan = self.prepare(settings, inputs)
        _coverage.note_run(self.graph.coverage)
        return plan.run(inputs)

    def prepare(self, settings: Settings, inputs: Sequence[Any]) -> "_Plan":
        """Does all of a call that comes before any tensor changes."""
        key = (settings, tuple([inputs[index].stride() for index in self._may_be_strided]))
        plan = self._plans.get(key)
        if plan is None:
            with progress("planning the step and tuning its kernels"):
                plan = self._plans[key] = _Plan(self, settings, inputs)
        return plan

    def plan(
        self, device: rp.Device, inputs: Sequence[Any]
    ) -> tuple[Recorder, list[rp.Stage], list[int]]:
        """Returns what was recorded, the stages and the sizes of the blocks. Nothing runs."""
        nodes = self.graph.inputs
        placed = {nodes[index]: _placed(nodes[index], inputs[index]) for index in self._tensors}
        recorders = []

        def record(host: rp.Host) -> None:
            recorders.append(recorder := Recorder(device, host, placed))
            recorder.record(self.graph)
            if self.backward is not None:
                recorder.hand_over(self.handover, self.graph, self.backward)
                recorder.record(self.backward)

        stages, block_bytes = rp.plan_in_stages(device, record, frees_early=not self.uses_arena)
        return recorders[0], stages, block_bytes

    def _join(self, backward: Division) -> None:
        handover = Handover.between(self.graph, backward)
        repeats_forward = any(node.target in BACKWARD.values() for node in backward.in_reprise)
        if not handover.private and not (handover.stand_ins and repeats_forward):
            return
        self.backward, self.handover = backward, handover
        private = set(handover.private.values())
        outputs = [value for value in outputs_of(self.graph.graph) if value not in private]
        self.graph.graph.output_node().update_arg(0, tuple(outputs))


def _placed(node: fx.Node, x: Tensor) -> Memory:
    past = x.data_ptr() % ALIGNMENT_BYTES
    form = replace(known_form(node), strides=x.stride())
    return Memory(node, form, is_result=False, misalignment=0 if past % x.itemsize else past)


class _Plan:
    def __init__(self, step: Step, settings: Settings, inputs: Sequence[Any]) -> None:
        on_cpu = settings.device.type == "cpu"
        settings.make_context()
        device = open_device(settings)
        recorded, stages, block_bytes = step.plan(device, inputs)
        # What tuning and dropped steps held goes back to PyTorch.
        device.release_idle_memory()

        memories = recorded.memories
        allocators = {
            i: allocator_of_result(one) for i, one in enumerate(memories) if one.is_result
        }
        if step.uses_arena:
            allocators |= place_in_arena(settings, memories, stages, block_bytes)
        else:
            for number, size_bytes in enumerate(block_bytes, len(memories)):
                allocators[number] = allocator_of_block(size_bytes, on_cpu)
        staged = Staged(recorded, stages, allocators, waits_for=device if on_cpu else None)
        assembly = Assembly(step.graph, staged, step.graph.inputs)
        self._backward = None
        if step.backward is not None:
            self._backward = _Backward(step.backward, step.handover, settings, staged, assembly)
        self._function = assembly.finish()
        self._first_saved = first_saved(step.graph.graph)
        self._fillers = [None] * (step.handover.stand_ins - 1)
        self._device = settings.device

    def run(self, inputs: list[Any]) -> Sequence[Any]:
        outputs, left = self._function(inputs, None)
        if self._backward is not None:
            carrier = carrier_of(PendingBackward(self._backward, left), self._device)
            outputs[self._first_saved : self._first_saved] = [carrier, *self._fillers]
        return outputs


class _Backward:
    """The second half of a plan."""

    def __init__(
        self,
        graph: Division,
        handover: Handover,
        settings: Settings,
        staged: Staged,
        forward: Assembly,
    ) -> None:
        inputs: list[fx.Node | None] = [
            node for node in graph.inputs if node not in handover.private
        ]
        first = count_saved_numbers(graph.graph)
        inputs[first:first] = [None] * handover.stand_ins
        self._function = Assembly(graph, staged, inputs, forward).finish()
        self.allocators = staged.allocators
        self._coverage = graph.coverage
        self._settings = settings
        recorded = staged.recorded
        forms = {memory.node: memory.form for memory in recorded.memories}
        forms |= {node: recorded.memories[number].form for node, number in recorded.aliases.items()}
        self._expected = {
            i: Expected(forms[node], node.name)
            for i, node in enumerate(inputs)
            if node and node in forms
        }
        self._written = {i for i, node in enumerate(inputs) if node in graph.written}

    def run(self, inputs: list[Any], take: Callable[[int], Tensor]) -> Sequence[Any]:
        if not self._settings.is_current:
            with self._settings.made_current():
                return self.run(inputs, take)
        self._settings.make_context()
        _coverage.note_run(self._coverage)
        copies = []
        for index, expected in self._expected.items():
            given = inputs[index]
            inputs[index] = expected.fit(given)
            if inputs[index] is not given and index in self._written:
                copies.append((given, inputs[index]))
        outputs, _ = self._function(inputs, take)
        for given, copy in copies:
            given.data.copy_(copy)
        return outputs


@dataclass(frozen=True)
class PendingBackward:
    """What one forward pass has left for its backward pass."""

    backward: _Backward
    memories: dict[int, Tensor]

    def run(self, inputs: list[Any]) -> Sequence[Any]:
        """The pass overwrites and frees the memories, so one that may be repeated takes copies."""
        take = self._copy if _private.keeps_graph() else self._take
        return self.backward.run(inputs, take)

    def _take(self, number: int) -> Tensor:
        if number not in self.memories:
            raise rp.InvalidState(
                "a backward pass has already freed this graph's saved values: pass it "
                "retain_graph=True"
            )
        return self.memories.pop(number)

    def _copy(self, number: int) -> Tensor:
        self.memories[number] = original = self._take(number)
        return self.backward.allocators[number]().copy_(original)
