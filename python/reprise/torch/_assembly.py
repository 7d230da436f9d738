"""Joins PyTorch's calls and Reprise's stages of one graph into a Python function.

FX drops each value after its last use, and so gives memory back between two stages.
"""

import operator
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, fx

import reprise as rp
from reprise.torch._division import Division
from reprise.torch._forms import Expected, conform, form_of
from reprise.torch._keyed import KEYED
from reprise.torch._launch import Allocate, Launch
from reprise.torch._nodes import first_operand, is_pick, is_view, outputs_of
from reprise.torch._recording import Recorder
from reprise.torch._saved_values import first_saved
from reprise.torch._timed_graph import TimedGraph
from reprise.torch._twins import TWINS

# From the inputs, which it takes out of their list, and a way to get each memory that the forward
# graph has left, to the outputs and the memories that this graph leaves.
Function = Callable[
    [list[Any], Callable[[int], Tensor] | None], tuple[list[Any], dict[int, Tensor]]
]


@dataclass(frozen=True)
class Staged:
    """A step as it was recorded and planned."""

    recorded: Recorder
    stages: Sequence[rp.Stage]
    allocators: dict[int, Allocate]
    """For each result and block."""
    waits_for: rp.Device | None


class Assembly:
    """`inputs` has the graph's input for each of the function's, or None to ignore one."""

    def __init__(
        self,
        source: Division,
        staged: Staged,
        inputs: Sequence[fx.Node | None],
        forward: "Assembly | None" = None,
    ) -> None:
        self._source = source
        self._staged = staged
        self._forward = forward
        self._graph = fx.Graph()
        self._values: dict[fx.Node, fx.Node] = {}
        # Those of the values that may lack their traced strides.
        self._loose: set[fx.Node] = set()
        self._conformed: dict[fx.Node, fx.Node] = {}
        self._made: dict[int, fx.Node] = {}
        self._left: dict[int, fx.Node] = {}
        self._work: dict[fx.Node, Launch | fx.Node] = {}
        memories = list(enumerate(staged.recorded.memories))
        self._results = {memory.node: number for number, memory in memories if memory.is_result}
        own = {
            number: memory.node for number, memory in memories if memory.node.graph is source.graph
        }
        aliases = {number: node for node, number in staged.recorded.aliases.items()}
        self._written = {number for number, node in own.items() if node in source.written}
        self._providers = {n: node for n, node in own.items() if n not in staged.allocators}
        self._providers |= aliases if forward else {}

        self._add_inputs(inputs)
        self._waiting: deque[rp.Stage] = forward._waiting if forward else deque(staged.stages)
        for part in source.parts:
            if part.in_reprise:
                self._add_launches(staged.recorded.pauses_before[part])
            else:
                for node in part.nodes:
                    self._add_call(node)
        if forward is None:
            self._add_launches(staged.recorded.pauses_before_handover)
        self._outputs = self._collect_outputs()

    def finish(self) -> Function:
        """Call it after the backward graph's assembly, which says what this one must leave."""
        assert not self._waiting, "a stage is never launched"
        self._graph.output((self._outputs, self._left))
        return TimedGraph(self._source, self._graph, self._work).run

    def _add_inputs(self, nodes: Sequence[fx.Node | None]) -> None:
        inputs = self._graph.placeholder("inputs")
        self._take = self._graph.placeholder("take")
        for index, node in enumerate(nodes):
            if node is not None:
                self._values[node] = self._graph.call_function(operator.getitem, (inputs, index))
        self._graph.call_method("clear", (inputs,))
        if self._source.phase == rp.Phase.backward:
            self._loose.update(self._values)
        for node in self._source.graph.find_nodes(op="get_attr"):
            self._values[node] = self._graph.get_attr(node.target)

    def _collect_outputs(self) -> list[Any]:
        traced = outputs_of(self._source.graph)
        outputs = list(fx.map_arg(traced, self._as_traced))
        first = first_saved(self._source.graph)
        for index in range(len(traced) if first is None else first, len(traced)):
            # A view holds its base. If that is an output, it holds autograd's node in turn.
            if isinstance(saved := traced[index], fx.Node) and is_view(saved):
                outputs[index] = self._graph.call_method("detach", (outputs[index],))
        return outputs

    def _add_call(self, node: fx.Node) -> None:
        args, kwargs = fx.map_arg((node.args, node.kwargs), self._as_traced)
        self._values[node] = self._graph.create_node(node.op, node.target, args, kwargs)
        if not (is_pick(node) or is_view(node) or node in self._source.floating):
            self._work[self._values[node]] = node
        if (first_operand(node) if is_pick(node) else node).target in TWINS | KEYED:
            self._loose.add(node)

    def _as_traced(self, node: fx.Node) -> fx.Node:
        if node not in self._values and node in self._results:
            self._values[node] = self._memory(self._results[node])
        if node not in self._values:
            self._add_call(node)
        form = form_of(node)
        if node in self._loose and form is not None and form.is_packed:
            if node not in self._conformed:
                args = (self._values[node], form.shape, form.strides)
                self._conformed[node] = self._graph.call_function(conform, args)
            return self._conformed[node]
        return self._values[node]

    def _exists(self, number: int) -> bool:
        is_left = self._forward is not None and number in self._forward._made
        return is_left or number in self._providers or number in self._made

    def _memory(self, number: int) -> fx.Node:
        if number in self._made:
            return self._made[number]
        if node := self._providers.get(number):
            made = self._values[node]
            if node.op != "placeholder":
                made = self._graph.call_function(
                    Expected(self._staged.recorded.memories[number].form, node.name).fit, (made,)
                )
        elif self._forward is not None and number in self._forward._made:
            self._forward._left[number] = self._forward._made[number]
            made = self._graph.call_method("__call__", (self._take, number))
        else:
            assert self._staged.recorded.memories[number].form.element_count == 0, (
                "nothing wrote it"
            )
            made = self._graph.call_function(_Fresh(self._staged.allocators[number]).make)
        self._made[number] = made
        return made

    def _add_launches(self, pauses_before: int) -> None:
        while self._waiting and self._waiting[0].part <= pauses_before:
            self._add_launch(self._waiting.popleft())

    def _add_launch(self, stage: rp.Stage) -> None:
        staged = self._staged
        made = {n: staged.allocators[n] for n in stage.memories if not self._exists(n)}
        launch = Launch(stage, made, staged.recorded.memories, self._written, staged.waits_for)
        outputs = self._graph.call_function(launch.run, tuple(map(self._memory, launch.taken)))
        self._work[outputs] = launch
        for index, number in enumerate(made):
            self._made[number] = self._graph.call_function(operator.getitem, (outputs, index))


@dataclass(frozen=True, eq=False)
class _Fresh:
    """FX can name a method, but no partial function."""

    allocate: Allocate

    def make(self) -> Tensor:
        return self.allocate()
