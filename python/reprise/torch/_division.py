"""Divides one graph, at one set of sizes, between PyTorch and Reprise."""

from collections import Counter
from collections.abc import Iterator

import torch
from torch import fx

import reprise as rp
from reprise.torch import _coverage
from reprise.torch._host_numbers import move_host_numbers
from reprise.torch._nodes import first_operand, has_effects, is_pick, op_name, written_operands
from reprise.torch._parts import cut, find_floating
from reprise.torch._running_statistics import update_in_place
from reprise.torch._sizes import Bindings, with_sizes
from reprise.torch._support import find_refusals, main_device
from reprise.torch._templates import use_templates


class Division:
    """A copy of a traced graph that has forms, and its calls in parts."""

    def __init__(
        self, module: fx.GraphModule, sizes: Bindings, phase: rp.Phase, *, in_order: bool = False
    ) -> None:
        """AOTAutograd's graphs write their inputs last, and every op means the values from before.

        In a graph that is `in_order`, an op reads what the ops before it have written.
        """
        self.module = module
        self.in_order = in_order
        self.phase = phase
        self.graph = graph = with_sizes(module, sizes)
        for copy in graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default):
            copy.replace_all_uses_with(first_operand(copy))
        use_templates(graph)
        move_host_numbers(module, graph)
        graph.eliminate_dead_code(has_effects)
        update_in_place(graph)

        self.inputs = graph.find_nodes(op="placeholder")
        self.device = main_device(graph)
        refusals = find_refusals(graph, self.device, in_order=in_order)
        self.floating = find_floating(graph, refusals)
        self.parts = cut(graph, refusals, self.floating)
        self.in_reprise = {node for part in self.parts if part.in_reprise for node in part.nodes}
        self.written = {operand for node in graph.nodes for operand in written_operands(node)}
        self.coverage = _coverage.Coverage(
            lowered=Counter(op_name(node) for node in self.in_reprise if not is_pick(node)),
            fallbacks=_coverage.describe_refusals(refusals, phase),
            programs=sum(part.in_reprise for part in self.parts),
        )

    def outside_users(self, node: fx.Node) -> Iterator[fx.Node]:
        """Yields PyTorch's calls that take the value or a view of it, and the graph's output."""
        for user in node.users:
            if user in self.floating:
                yield from self.outside_users(user)
            elif user not in self.in_reprise:
                yield user

    def is_taken(self, node: fx.Node) -> bool:
        """Returns whether one of Reprise's calls takes the value or a view of it."""
        return any(
            self.is_taken(user) if user in self.floating else user in self.in_reprise
            for user in node.users
        )
