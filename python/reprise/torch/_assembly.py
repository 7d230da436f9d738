"""Joins the stages of a graph into one Python function."""

import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import fx

import reprise as rp
from reprise.torch import _coverage
from reprise.torch._forms import conform, form_of
from reprise.torch._nodes import first_operand, is_pick, op_name
from reprise.torch._recording import Body, Result
from reprise.torch._replay import Replay
from reprise.torch._running_statistics import update_in_place
from reprise.torch._saved_values import is_only_saved
from reprise.torch._stages import Stage, cut, find_floating
from reprise.torch._support import find_refusals, main_device
from reprise.torch._templates import use_templates
from reprise.torch._twins import TWINS


class Step:
    """A graph for one set of sizes, ready to run."""

    def __init__(self, module: fx.GraphModule, graph: fx.Graph, phase: rp.Phase) -> None:
        for copy in graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default):
            copy.replace_all_uses_with(first_operand(copy))
        use_templates(graph)
        graph.eliminate_dead_code()
        update_in_place(graph)

        device = main_device(graph)
        refusals = find_refusals(graph, device)
        floating = find_floating(graph, refusals)
        stages = cut(graph, refusals, floating)
        assembly = _Assembly(graph, stages, floating, device, phase)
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
    ) -> None:
        self.graph = fx.Graph()
        self._floating = floating
        self._device = device
        self._phase = phase
        self._in_reprise = {node for stage in stages if stage.in_reprise for node in stage.nodes}
        self._values: dict[fx.Node, fx.Node] = {}
        # Those of the values that may lack their traced strides.
        self._loose: set[fx.Node] = set()

        self._add_inputs(source)
        for stage in stages:
            if stage.in_reprise:
                self._add_replay(stage)
            else:
                for node in stage.nodes:
                    self._add_call(node)
        self.graph.output(fx.map_arg(source.output_node().args[0], self._as_traced))

    def _add_inputs(self, source: fx.Graph) -> None:
        inputs = self.graph.placeholder("inputs")
        for index, node in enumerate(source.find_nodes(op="placeholder")):
            self._values[node] = self.graph.call_function(operator.getitem, (inputs, index))
            if self._phase == rp.Phase.backward:
                self._loose.add(node)
        self.graph.call_method("clear", (inputs,))
        for node in source.find_nodes(op="get_attr"):
            self._values[node] = self.graph.get_attr(node.target)

    def _add_call(self, node: fx.Node) -> None:
        args, kwargs = fx.map_arg((node.args, node.kwargs), self._as_traced)
        self._values[node] = self.graph.create_node(node.op, node.target, args, kwargs)
        if (first_operand(node) if is_pick(node) else node).target in TWINS:
            self._loose.add(node)

    def _as_traced(self, node: fx.Node) -> fx.Node:
        if node not in self._values:
            self._add_call(node)
        form = form_of(node)
        if node in self._loose and form is not None and form.is_packed:
            self._loose.remove(node)
            args = (self._values[node], form.shape, form.strides)
            self._values[node] = self.graph.call_function(conform, args)
        return self._values[node]

    def _add_replay(self, stage: Stage) -> None:
        members = set(stage.nodes)
        results = []
        for node in stage.nodes:
            outside = [user for user in self._users(node) if user not in members]
            if outside:
                seen = any(self._sees_strides(user, node) for user in outside)
                results.append(Result(node, needs_traced_strides=seen))
        body = Body(stage.nodes, self._floating, results, self._phase)
        inputs = tuple(self._values[node] for node in body.inputs)
        outputs = self.graph.call_function(Replay(body, self._device).run, inputs)
        for index, result in enumerate(results):
            self._values[result.node] = self.graph.call_function(operator.getitem, (outputs, index))

    def _users(self, node: fx.Node) -> Iterator[fx.Node]:
        for user in node.users:
            yield from self._users(user) if user in self._floating else [user]

    def _sees_strides(self, user: fx.Node, node: fx.Node) -> bool:
        if user.op != "output":
            return user not in self._in_reprise
        views = (view for view in node.users if view in self._floating)
        has_view_as_output = any(user in self._users(view) for view in views)
        return has_view_as_output or not is_only_saved(node)
