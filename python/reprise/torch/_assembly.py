"""Joins the stages of a graph into one Python function."""

import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import fx

import reprise as rp
from reprise.torch import _blocks, _coverage
from reprise.torch._forms import conform, form_of
from reprise.torch._host_numbers import move_host_numbers
from reprise.torch._keyed import KEYED
from reprise.torch._nodes import first_operand, is_pick, is_view, op_name, outputs_of
from reprise.torch._private import ASSERTIONS
from reprise.torch._recording import Body, Result
from reprise.torch._replay import Replay, Source
from reprise.torch._running_statistics import update_in_place
from reprise.torch._saved_values import first_saved, is_only_saved
from reprise.torch._stages import Stage, cut, find_floating
from reprise.torch._support import find_refusals, main_device
from reprise.torch._templates import use_templates
from reprise.torch._twins import TWINS


class Step:
    """A graph for one set of sizes, ready to run."""

    def __init__(
        self,
        module: fx.GraphModule,
        graph: fx.Graph,
        phase: rp.Phase,
        *,
        fills_blocks: bool = False,
        blocks: Sequence[_blocks.Contents] = (),
    ) -> None:
        """A forward graph may fill blocks, and a backward graph is told what those hold."""
        for copy in graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default):
            copy.replace_all_uses_with(first_operand(copy))
        use_templates(graph)
        move_host_numbers(module, graph)
        graph.eliminate_dead_code(lambda node: node.target in ASSERTIONS or node.is_impure())
        update_in_place(graph)

        device = main_device(graph)
        refusals = find_refusals(graph, device)
        floating = find_floating(graph, refusals)
        stages = cut(graph, refusals, floating)
        assembly = _Assembly(graph, stages, floating, device, phase, fills_blocks, blocks)
        self._input_count = assembly.input_count
        self._function = fx.GraphModule(module, assembly.graph).forward
        self._coverage = _coverage.Coverage(
            lowered=Counter(
                op_name(node)
                for stage in stages
                for node in stage.nodes
                if stage.in_reprise and not is_pick(node)
            ),
            fallbacks=_coverage.describe_refusals(refusals, phase),
            programs=sum(stage.in_reprise for stage in stages),
        )

    def run(self, inputs: list[Any]) -> Sequence[Any]:
        """Returns the graph's outputs, and leaves `inputs` empty."""
        if len(inputs) != self._input_count:
            raise _blocks.replaced_block_error()
        _coverage.note_run(self._coverage)
        outputs: Sequence[Any] = self._function(inputs)
        return outputs


class _Assembly:
    """Builds a graph of PyTorch's calls and one call for each of Reprise's stages."""

    def __init__(
        self,
        source: fx.Graph,
        stages: list[Stage],
        floating: set[fx.Node],
        device: torch.device,
        phase: rp.Phase,
        fills_blocks: bool,
        blocks: Sequence[_blocks.Contents],
    ) -> None:
        self.graph = fx.Graph()
        self._floating = floating
        self._device = device
        self._phase = phase
        self._in_reprise = {node for stage in stages if stage.in_reprise for node in stage.nodes}
        self._values: dict[fx.Node, fx.Node] = {}
        # Those of the values that may lack their traced strides.
        self._loose: set[fx.Node] = set()
        self._first_saved = first_saved(source)
        self._slots = _blocks.find_slots(source) if fills_blocks else {}
        # For each value that leaves in a block, that block.
        self._filled: dict[fx.Node, fx.Node] = {}
        # For each value that arrives in a block, that block and its place there.
        self._arrived: dict[fx.Node, tuple[fx.Node, _blocks.Place]] = {}

        self.input_count = self._add_inputs(source, blocks)
        for stage in stages:
            if stage.in_reprise:
                self._add_replay(stage)
            else:
                for node in stage.nodes:
                    self._add_call(node)
        self._add_outputs(source)

    def _add_inputs(self, source: fx.Graph, blocks: Sequence[_blocks.Contents]) -> int:
        traced = source.find_nodes(op="placeholder")
        slots = {place.slot for contents in blocks for place in contents}
        given: list[fx.Node | _blocks.Contents | None] = [
            node for slot, node in enumerate(traced) if slot not in slots
        ]
        first = _blocks.count_saved_numbers(source)
        given[first:first] = [*blocks, *_blocks.fillers(len(slots), len(blocks))]

        inputs = self.graph.placeholder("inputs")
        for index, item in enumerate(given):
            if item is None:
                continue
            value = self.graph.call_function(operator.getitem, (inputs, index))
            if isinstance(item, fx.Node):
                self._values[item] = value
            else:
                self._arrived.update((traced[place.slot], (value, place)) for place in item)
        self.graph.call_method("clear", (inputs,))
        if self._phase == rp.Phase.backward:
            self._loose.update(traced)
        for node in source.find_nodes(op="get_attr"):
            self._values[node] = self.graph.get_attr(node.target)
        return len(given)

    def _add_outputs(self, source: fx.Graph) -> None:
        apart = [output for output in outputs_of(source) if output not in self._filled]
        outputs = list(fx.map_arg(apart, self._as_traced))
        if (first := self._first_saved) is not None:
            for index, saved in enumerate(apart[first:], first):
                # A view holds its base. If that is an output, it holds autograd's node in turn.
                if isinstance(saved, fx.Node) and is_view(saved):
                    outputs[index] = self.graph.call_method("detach", (outputs[index],))
            blocks = dict.fromkeys(self._filled.values())
            outputs[first:first] = [*blocks, *_blocks.fillers(len(self._filled), len(blocks))]
        self.graph.output(outputs)

    def _add_call(self, node: fx.Node) -> None:
        args, kwargs = fx.map_arg((node.args, node.kwargs), self._as_traced)
        self._values[node] = self.graph.create_node(node.op, node.target, args, kwargs)
        if (first_operand(node) if is_pick(node) else node).target in TWINS | KEYED:
            self._loose.add(node)

    def _as_traced(self, node: fx.Node) -> fx.Node:
        if node in self._arrived and node not in self._values:
            self._values[node] = self.graph.call_function(_blocks.take_copy, self._arrived[node])
        if node not in self._values:
            self._add_call(node)
        form = form_of(node)
        if node in self._loose and form is not None and form.is_packed:
            self._loose.remove(node)
            args = (self._values[node], form.shape, form.strides)
            self._values[node] = self.graph.call_function(conform, args)
        return self._values[node]

    def _add_replay(self, stage: Stage) -> None:
        body = Body(stage.nodes, self._floating, self._results(stage), self._phase)
        # The index of each argument. A block is passed once, for all of its values.
        arguments: dict[fx.Node, int] = {}
        sources = []
        for node in body.inputs:
            value, place = self._arrived.get(node) or (self._values[node], None)
            sources.append(Source(arguments.setdefault(value, len(arguments)), place))
        replay = Replay(body, sources, self._device)
        outputs = self.graph.call_function(replay.run, tuple(arguments))

        apart = [result.node for result in body.results if result.slot is None]
        for index, node in enumerate(apart):
            self._values[node] = self.graph.call_function(operator.getitem, (outputs, index))
        if together := [result.node for result in body.results if result.slot is not None]:
            block = self.graph.call_function(operator.getitem, (outputs, len(apart)))
            self._filled.update(dict.fromkeys(together, block))

    def _results(self, stage: Stage) -> list[Result]:
        members = set(stage.nodes)
        results = []
        for node in stage.nodes:
            outside = [user for user in self._users(node) if user not in members]
            if outside:
                seen = any(self._sees_strides(user, node) for user in outside)
                is_private = not seen and all(user.op == "output" for user in outside)
                slot = self._slots.get(node) if is_private and _blocks.is_small(node) else None
                results.append(Result(node, needs_traced_strides=seen, slot=slot))
        if sum(result.slot is not None for result in results) == 1:
            return [replace(result, slot=None) for result in results]
        return results

    def _users(self, node: fx.Node) -> Iterator[fx.Node]:
        for user in node.users:
            yield from self._users(user) if user in self._floating else [user]

    def _sees_strides(self, user: fx.Node, node: fx.Node) -> bool:
        if user.op != "output":
            return user not in self._in_reprise
        views = (view for view in node.users if view in self._floating)
        has_view_as_output = any(user in self._users(view) for view in views)
        return has_view_as_output or not is_only_saved(node)
