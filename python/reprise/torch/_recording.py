"""Issues Reprise's parts of one graph, or of a forward and its backward graph, as one step."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from torch import fx

import reprise as rp
from reprise.torch import _private
from reprise.torch._division import Division
from reprise.torch._forms import Form, arranged, is_packed, known_form
from reprise.torch._labels import module_path, source_line
from reprise.torch._lowerings import lower
from reprise.torch._nodes import first_operand, is_pick, memory_of, written_operands
from reprise.torch._parts import Part
from reprise.torch._saved_values import Handover, is_only_saved
from reprise.torch._templates import template

ALIGNMENT_BYTES = 16


@dataclass(frozen=True)
class Memory:
    """A tensor of PyTorch's that the step uses."""

    node: fx.Node
    form: Form
    """With the strides that the tensor has."""
    is_result: bool
    misalignment: int = 0


class Recorder:
    """The body of a staged step. `inputs` says where those of the first graph lie."""

    def __init__(self, device: rp.Device, host: rp.Host, inputs: Mapping[fx.Node, Memory]) -> None:
        self.memories: list[Memory] = []
        self.aliases: dict[fx.Node, int] = {}
        """The inputs of a backward graph that are memories of its forward graph."""
        self.pauses_before: dict[Part, int] = {}
        self.pauses_before_handover = -1
        self._device = device
        self._host = host
        self._inputs = inputs
        self._pause_count = 0
        self._values: dict[fx.Node, Any] = {}
        # The tensors that lie in memories, with the numbers of those.
        self._in_place: dict[fx.Node, tuple[rp.Tensor, int]] = {}

    def record(self, graph: Division) -> None:
        for part in graph.parts:
            self.pauses_before[part] = self._pause_count
            if part.in_reprise:
                self._issue(graph, part)
            else:
                self._wait_for(part)

    def hand_over(self, handover: Handover, forward: Division, backward: Division) -> None:
        """Ends the forward graph. What PyTorch does not save, it may free or overwrite."""
        self.pauses_before_handover = self._pause_count
        for node, saved in handover.private.items():
            value = self._value(forward, saved)
            with _scope(forward, saved):
                self._values[node] = rp.clone(value) if self._host.holds(value) else value
        for node, saved in handover.shared.items():
            is_written = saved in forward.written or node in backward.written
            if saved in self._in_place and not is_written:
                self._values[node], self.aliases[node] = self._in_place[saved]
        self._pause(set(range(len(self.memories))) - set(self.aliases.values()))

    def _issue(self, graph: Division, part: Part) -> None:
        for node in part.nodes:
            self._values[node] = self._lower(graph, node)
        for node in part.nodes:
            if users := list(graph.outside_users(node)):
                self._give(graph, node, any(_sees_strides(graph, user, node) for user in users))

    def _wait_for(self, part: Part) -> None:
        written = {memory_of(operand) for node in part.nodes for operand in written_operands(node)}
        self._pause(
            {i for i, memory in enumerate(self.memories) if memory_of(memory.node) in written}
        )
        for node in [node for node in self._values if written and memory_of(node) in written]:
            del self._values[node]

    def _pause(self, changed: set[int]) -> None:
        self._host.pause(sorted(changed))
        self._pause_count += 1

    def _lower(self, graph: Division, node: fx.Node) -> Any:
        if is_pick(node):
            return self._value(graph, first_operand(node))[node.args[1]]
        operands = {operand: self._value(graph, operand) for operand in node.all_input_nodes}
        with _scope(graph, node):
            value = lower(node, self._device, operands.get, lambda x: self._in_place[x][0])
            # A lowering may return its very operand, which PyTorch may write later.
            may_change = any(memory_of(operand) in graph.written for operand in operands)
            is_own = memory_of(node) is node and isinstance(value, rp.Tensor)
            return rp.clone(value) if may_change and is_own and self._host.holds(value) else value

    def _value(self, graph: Division, node: fx.Node) -> Any:
        if node.target is template:
            return None
        if node not in self._values:
            is_view = node in graph.floating
            self._values[node] = self._lower(graph, node) if is_view else self._take(graph, node)
        return self._values[node]

    def _take(self, graph: Division, node: fx.Node) -> rp.Tensor:
        if node not in self._in_place:
            form = known_form(node)
            past = form.offset * form.dtype.itemsize % ALIGNMENT_BYTES
            memory = self._inputs.get(node) or Memory(node, form, False, past)
            tensor = self._host.take(memory.form.layout, memory.misalignment)
            self._in_place[node] = tensor, len(self.memories)
            self.memories.append(memory)
        tensor, _ = self._in_place[node]
        if graph.in_order or not any(
            user in graph.in_reprise and node in written_operands(user) for user in node.users
        ):
            return tensor
        # Readers get a copy, as a view of the old value may outlive the write.
        with _scope(graph, next(iter(node.users))):
            return rp.clone(tensor)

    def _give(self, graph: Division, node: fx.Node, needs_traced_strides: bool) -> None:
        value, form = self._values[node], known_form(node)
        if needs_traced_strides or not is_packed(value.shape, value.layout.strides):
            with _scope(graph, node):
                value = arranged(value, form.strides)
        # The traced strides then differ only on axes of size 1.
        if not (needs_traced_strides and form.is_packed):
            form = replace(form, strides=value.layout.strides)
        was_held = self._host.holds(value)
        self._host.give(value)
        # Otherwise the memory gets a copy.
        if self._host.holds(value) and not was_held:
            self._in_place[node] = value, len(self.memories)
        self.memories.append(Memory(node, form, is_result=True))


@contextlib.contextmanager
def _scope(graph: Division, node: fx.Node) -> Iterator[None]:
    phase = node.meta.get("phase", graph.phase)
    is_repeat = phase == rp.Phase.backward and _private.is_checkpointed(node)
    with (
        rp.Scope(module_path(node), phase=phase, source=source_line(node)),
        rp.Recomputation() if is_repeat else contextlib.nullcontext(),
    ):
        yield


def _sees_strides(graph: Division, user: fx.Node, node: fx.Node) -> bool:
    """Otherwise only Reprise reads the value, and takes any strides."""
    views = (view for view in node.users if view in graph.floating)
    has_view_as_output = any(user in graph.outside_users(view) for view in views)
    return user.op != "output" or has_view_as_output or not is_only_saved(node)
