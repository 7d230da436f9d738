"""Decides which nodes Reprise runs, by trying each on a device that runs nothing."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import fx

import reprise as rp
from reprise.torch._eager_checks import eager_refusal, is_worth_asking, small_operand
from reprise.torch._forms import DTYPES, form_of, known_form
from reprise.torch._host_calls import HostCall
from reprise.torch._keyed import KEYED
from reprise.torch._lowerings import (
    LOWERINGS,
    SEE_THEIR_SURROUNDINGS,
    UnsupportedError,
    lower,
    require,
)
from reprise.torch._nodes import (
    is_draw,
    is_pick,
    is_view,
    memory_of,
    named_arguments,
    op_name,
    written_operands,
)
from reprise.torch._templates import template


def main_device(graph: fx.Graph) -> torch.device:
    """Returns the first GPU that the graph uses, or else the CPU."""
    devices = (form.device for form in map(form_of, graph.nodes) if form)
    return next((device for device in devices if device.type == "cuda"), torch.device("cpu"))


def find_refusals(graph: fx.Graph, device: torch.device, *, in_order: bool) -> dict[fx.Node, str]:
    """Returns the calls that stay in PyTorch, each with the reason."""
    nowhere = rp.Device.open("cpu", plan_only=True)
    refusals: dict[fx.Node, str] = {}
    # A model repeats its layers.
    accepted: set[Hashable] = set()
    for node in graph.nodes:
        if not node.op.startswith("call_") or node.target is template:
            continue
        if is_pick(node):
            if node.all_input_nodes[0] in refusals or node.all_input_nodes[0].op == "placeholder":
                refusals[node] = "its op does"
            continue
        if (question := _question(node)) in accepted:
            continue
        try:
            _try(node, device, nowhere)
            accepted.add(question)
        except (UnsupportedError, rp.InvalidArgument) as refusal:
            refusals[node] = str(refusal)
    for node in [] if in_order else _unsafe_writers(graph, refusals):
        refusals.setdefault(node, "what it writes is in use elsewhere")
        refusals.update((user, "its op does") for user in node.users if is_pick(user))
    return refusals


def _question(node: fx.Node) -> Hashable | fx.Node:
    """Returns all that `_try` looks at, or the node itself if that includes its surroundings."""
    results = [user for user in node.users if is_pick(user)] or [node]
    forms = [(form_of(x), x.args[1] if is_pick(x) else None) for x in results]
    is_plain = is_view(node) or all(
        form and form.is_packed and not form.offset for form, _ in forms
    )
    if not is_plain or node.target in SEE_THEIR_SURROUNDINGS:
        return node
    given: list[Hashable] = []

    def note(x: Any) -> None:
        given.append((form_of(x), x.target is template) if isinstance(x, fx.Node) else (type(x), x))

    shape = fx.node.map_aggregate((node.args, node.kwargs), note)
    return node.target, repr(shape), *given, *forms


def _try(node: fx.Node, device: torch.device, nowhere: rp.Device) -> None:
    if isinstance(node.target, HostCall) and node.target not in LOWERINGS:
        raise UnsupportedError(node.target.reason)
    tags = getattr(node.target, "tags", ())
    require(not is_draw(node), "it draws from PyTorch's generator")
    require(node.target in LOWERINGS, "Reprise has no such op")
    require(not node.kwargs.get("pin_memory"), "it asks for pinned memory")
    require(node.all_input_nodes or torch.Tag.pointwise not in tags, "its operands are all numbers")
    numbers: list[Any] = []
    fx.node.map_aggregate((node.args, node.kwargs), numbers.append)
    require(not any(isinstance(x, complex) for x in numbers), "Reprise has no complex numbers")
    operands = [operand for operand in node.all_input_nodes if operand.target is not template]
    results = [user for user in node.users if is_pick(user)] or [node]
    for tensor in operands + results:
        _check_form(tensor, device)
    for written in written_operands(node):
        require(known_form(written).is_packed, "it writes a tensor with gaps")
    # Reprise's results have neither gaps nor an offset. Nor has a keyed op another form.
    is_exempt = is_view(node) or written_operands(node) or node.target in KEYED
    for result in [] if is_exempt else results:
        is_plain = known_form(result).is_packed and known_form(result).offset == 0
        require(is_plain or not _shows_its_place(result), "its result is part of a larger tensor")
    if is_worth_asking(node.target):
        _check_with_eager(node)
    stand_ins = {operand: _stand_in(operand, nowhere) for operand in operands}
    lower(node, nowhere, stand_ins.get, stand_ins.get)


def _check_with_eager(node: fx.Node) -> None:
    given = {
        name: small_operand(known_form(x)) if isinstance(x, fx.Node) else x
        for name, x in named_arguments(node).items()
    }
    refusal = eager_refusal(node.target, given)
    require(refusal is None, f"PyTorch refuses it: {refusal}")


def _check_form(node: fx.Node, device: torch.device) -> None:
    form = form_of(node)
    if form is None:
        raise UnsupportedError("it has a value that is no strided tensor of a known size")
    require(form.dtype in DTYPES, f"Reprise has no {form.dtype}")
    require(form.device == device, f"it has a tensor on {form.device}")


def _shows_its_place(node: fx.Node) -> bool:
    """Returns whether it can matter where in its memory each element lies."""
    return any(
        user.op == "output"
        or "as_strided" in op_name(user)
        or (is_view(user) and _shows_its_place(user))
        for user in node.users
    )


def _stand_in(node: fx.Node, nowhere: rp.Device) -> rp.Tensor:
    layout = known_form(node).layout
    return nowhere.empty([layout.extent_bytes], dtype=rp.DType.uint8).view(layout)


def _unsafe_writers(graph: fx.Graph, refusals: dict[fx.Node, str]) -> list[fx.Node]:
    """A program can write an input that it gets once, and that no later op reads."""
    writers: dict[fx.Node, fx.Node] = {}
    viewed_by_pytorch = {memory_of(node) for node in refusals if is_view(node)}
    unsafe = []
    for node in graph.nodes:
        if node.op != "output":
            memories = map(memory_of, node.all_input_nodes)
            unsafe += [writers[memory] for memory in memories if memory in writers]
        for operand in written_operands(node):
            writers[memory_of(operand)] = node
            if operand.op != "placeholder" or operand in viewed_by_pytorch:
                unsafe.append(node)
    return unsafe
