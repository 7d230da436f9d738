"""Cuts a graph into few parts, which alternate between PyTorch and Reprise."""

from collections import Counter, defaultdict
from collections.abc import Container
from dataclasses import dataclass, field

from torch import fx

from reprise.torch._forms import form_of, known_form
from reprise.torch._nodes import (
    first_operand,
    has_effects,
    is_assertion,
    is_barrier,
    is_draw,
    is_pick,
    is_view,
    memory_of,
    op_name,
    written_operands,
)
from reprise.torch._templates import template


@dataclass(eq=False)
class Part:
    """Calls that run on one side, in the graph's order."""

    in_reprise: bool
    nodes: list[fx.Node] = field(default_factory=list)


def find_floating(graph: fx.Graph, refused: Container[fx.Node]) -> set[fx.Node]:
    """Returns the views and templates. They have no part, and each user makes them for itself."""
    floating = {
        node
        for node in graph.nodes
        if node.target is template or (is_view(node) and node not in refused)
    }
    # An output that is the only one in its memory need not be a view, which would cost a call.
    outputs = graph.output_node().all_input_nodes
    sharers = Counter(map(memory_of, outputs))
    for node in outputs:
        if node in floating and sharers[memory_of(node)] == 1 and len(node.users) == 1:
            source = node
            while source in floating:
                source = first_operand(source)
            in_reprise = source.op == "call_function" and source not in refused
            if in_reprise and known_form(node).is_packed:
                floating.remove(node)
    return floating


def cut(graph: fx.Graph, refused: Container[fx.Node], floating: Container[fx.Node]) -> list[Part]:
    """Returns the parts in order.

    PyTorch's calls run as early as they can, so that they gather. Reprise's keep their order, so
    that values live about as long as they would in eager PyTorch.
    """
    # PyTorch's parts have the even numbers.
    numbers: dict[fx.Node, int] = {}
    last_use: dict[fx.Node, int] = defaultdict(int)
    last_write: dict[fx.Node, int] = defaultdict(int)
    last_in_reprise = last_effect = last_assertion = last_refusal = last_barrier = 0
    parts: dict[int, Part] = {}
    for node in graph.nodes:
        number = max((numbers[operand] for operand in node.all_input_nodes), default=0)
        if node.op.startswith("call_") and node not in floating:
            used = [memory_of(operand) for operand in node.all_input_nodes]
            written = [memory_of(operand) for operand in written_operands(node)]
            number = max([number, *(last_write[m] for m in used), *(last_use[m] for m in written)])
            number = max(number, last_barrier, last_refusal if written else 0)
            if node in refused:
                number += number % 2
                if is_barrier(node):
                    last = max(parts, default=0)
                    number = last_barrier = last + last % 2
                elif is_assertion(node):
                    last_refusal = max(last_refusal, number if _raises_at_once(node) else 0)
                    # It may guard another library's op. A draw behind it would cut a part.
                    last_assertion = max(number, last_assertion)
                elif _may_have_effects(node):
                    number = number if is_draw(node) else max(number, last_assertion)
                    number = last_effect = max(number, last_effect)
            elif not is_pick(node):
                number = last_in_reprise = max(number | 1, last_in_reprise)
            last_use.update({memory: max(number, last_use[memory]) for memory in used})
            last_write.update(dict.fromkeys(written, number))
            parts.setdefault(number, Part(in_reprise=node not in refused)).nodes.append(node)
        numbers[node] = number
    return [parts[number] for number in sorted(parts)]


def _raises_at_once(assertion: fx.Node) -> bool:
    """Later writes must wait for such a one. On a GPU, `_assert_async` ends the process instead."""
    forms = map(form_of, assertion.all_input_nodes)
    is_on_gpu = any(form and form.device.type == "cuda" for form in forms)
    return not (is_on_gpu and op_name(assertion) == "aten::_assert_async")


def _may_have_effects(node: fx.Node) -> bool:
    """Draws of random numbers are among them, and so is whatever another library defines."""
    if op_name(node).startswith("aten::"):
        return has_effects(node)
    return not is_pick(node)
