"""The values that a forward graph hands to its backward graph.

PyTorch's partitioner picks them. Where the two graphs are planned as one step, those that only
Reprise reads are left to its pipeline, and one tensor carries the step's memory in their place.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

import reprise as rp
from reprise.torch import _private
from reprise.torch._division import Division
from reprise.torch._forms import MAX_RANK, form_of
from reprise.torch._nodes import memory_of, outputs_of, written_operands

_ONLY_SAVED = "reprise_only_saved"
_FIRST_SAVED = "reprise_first_saved"
_COMMON = "reprise_common"
_CARGO = "reprise_cargo"
# It has no elements, and more axes than any tensor that Reprise would save.
_CARRIER_SHAPE = (0,) * (MAX_RANK + 1)


def save_copies_of_written_inputs(forward: fx.GraphModule, backward: fx.Graph, first: int) -> None:
    """Has the backward graph see inputs as they were before the forward graph wrote them.

    The partitioner saves an input in place of what is cheap to compute from it, such as a clone,
    even if the graph then writes that input. `first` is the number of the first saved output.
    """
    graph = forward.graph
    # What the backward graph writes too has to be the input itself.
    written = _written_names(graph) - _written_names(backward)
    outputs = list(outputs_of(graph))
    for index, saved in enumerate(outputs[first:], first):
        if isinstance(saved, fx.Node) and memory_of(saved).name in written:
            with graph.inserting_before(_first_writer(memory_of(saved))):
                outputs[index] = copy = graph.call_function(torch.ops.aten.clone.default, (saved,))
            with saved.meta["val"].fake_mode:
                copy.meta["val"] = saved.meta["val"].clone()
    graph.output_node().update_arg(0, tuple(outputs))
    forward.recompile()


def mark_saved_values(forward: fx.Graph, first: int) -> None:
    """Notes the outputs that only the backward graph sees. They keep the layouts Reprise likes."""
    outputs = outputs_of(forward)
    for node in set(outputs[first:]) - set(outputs[:first]):
        if isinstance(node, fx.Node):
            node.meta[_ONLY_SAVED] = True
    forward.output_node().meta[_FIRST_SAVED] = first


def mark_as_common(node: fx.Node, key: object) -> None:
    """Says that both graphs get one tensor for their inputs with this key."""
    node.meta[_COMMON] = key


def save_a_blank(forward: fx.GraphModule, backward: fx.GraphModule, first: int) -> None:
    """Saves a value that nothing reads, so that there is a place for the carrier."""
    values = (node.meta.get("val") for node in forward.graph.nodes)
    like = max((x for x in values if isinstance(x, Tensor)), key=lambda x: x.is_cuda)
    with forward.graph.inserting_before(forward.graph.output_node()):
        options = {"dtype": torch.float32, "device": like.device}
        blank = forward.graph.call_function(torch.ops.aten.zeros.default, ([],), options)
    with like.fake_mode:
        blank.meta["val"] = torch.zeros([], **options)
    outputs = outputs_of(forward.graph)
    forward.graph.output_node().update_arg(0, (*outputs[:first], blank, *outputs[first:]))
    with backward.graph.inserting_before(
        list(backward.graph.nodes)[count_saved_numbers(backward.graph)]
    ):
        backward.graph.placeholder("blank").meta["val"] = blank.meta["val"]
    forward.recompile()
    backward.recompile()


def saved_positions(forward: fx.Graph, backward: fx.Graph) -> dict[int, int]:
    """Returns the forward graph's output for each of the backward graph's saved tensors."""
    outputs = list(enumerate(outputs_of(forward)))[first_saved(forward) :]
    tensors = (
        i for i, x in outputs if isinstance(x, fx.Node) and isinstance(x.meta.get("val"), Tensor)
    )
    return dict(enumerate(tensors, count_saved_numbers(backward)))


def first_saved(graph: fx.Graph) -> int | None:
    """Returns the number of the first saved output, if this is the forward graph of training."""
    first: int | None = graph.output_node().meta.get(_FIRST_SAVED)
    return first


def is_only_saved(node: fx.Node) -> bool:
    """Returns whether `mark_saved_values` has noted the node."""
    return _ONLY_SAVED in node.meta


def count_saved_numbers(backward: fx.Graph) -> int:
    """Returns the index among a backward graph's inputs at which the saved tensors start."""
    inputs = backward.find_nodes(op="placeholder")
    return next((i for i, node in enumerate(inputs) if not _private.is_number(node)), len(inputs))


@dataclass(frozen=True)
class Handover:
    """For each saved tensor, the backward graph's input and the forward graph's value."""

    private: dict[fx.Node, fx.Node]
    """Those that PyTorch never sees."""
    shared: dict[fx.Node, fx.Node]

    @staticmethod
    def between(forward: Division, backward: Division) -> "Handover":
        outputs = outputs_of(forward.graph)
        first = first_saved(forward.graph) or 0
        inputs = backward.inputs[count_saved_numbers(backward.graph) :]
        saved = {
            node: value
            for node, value in zip(inputs, outputs[first:], strict=False)
            if isinstance(value, fx.Node)
            and form_of(value)
            and _private.is_saved_by_autograd(value)
        }

        def is_reprises(node: fx.Node, value: fx.Node) -> bool:
            made = memory_of(value)
            return (
                made in forward.in_reprise
                and all(user.op == "output" for user in forward.outside_users(made))
                and (value in forward.in_reprise or value in forward.floating)
                and node not in backward.written
                and not any(backward.outside_users(node))
            )

        ours = {value for node, value in saved.items() if is_reprises(node, value)}
        ours -= {value for node, value in saved.items() if not is_reprises(node, value)}
        others = [*outputs[:first], *(value for value in outputs[first:] if value not in ours)]
        seen = {memory_of(value) for value in others if isinstance(value, fx.Node)}
        private = {node: value for node, value in saved.items() if memory_of(value) not in seen}
        shared = {node: value for node, value in saved.items() if node not in private}
        common = {node.meta[_COMMON]: node for node in forward.inputs if _COMMON in node.meta}
        shared |= {x: common[x.meta[_COMMON]] for x in backward.inputs if _COMMON in x.meta}
        return Handover(private, shared)

    @property
    def stand_ins(self) -> int:
        """How many saved tensors take the place of the private ones. The first is the carrier."""
        return len(self.private) if _private.COUNTS_SAVED_TENSORS else 1


def carrier_of(cargo: object, device: torch.device) -> Tensor:
    """Returns a tensor for autograd to save, which keeps `cargo` for as long as it lives."""
    carrier = torch.empty(_CARRIER_SHAPE, dtype=torch.uint8, device=device)
    setattr(carrier, _CARGO, cargo)
    return carrier


def wrap_cargo(carrier: Tensor, wrap: Callable[[Any], object]) -> None:
    setattr(carrier, _CARGO, wrap(getattr(carrier, _CARGO)))


def find_cargo(inputs: Sequence[Any], first: int, traced_count: int) -> Any:
    """Returns what a backward graph's first saved tensor carries, or None if it is no carrier."""
    given = inputs[first] if first < len(inputs) else None
    cargo = getattr(given, _CARGO, None)
    if cargo is None and (len(inputs) != traced_count or _looks_like_a_carrier(given)):
        raise rp.InvalidState(
            "a hook has replaced the saved tensor that stands for Reprise's own values: set hooks "
            "around the forward pass, with torch.autograd.graph.saved_tensors_hooks"
        )
    return cargo


def _looks_like_a_carrier(x: object) -> bool:
    return isinstance(x, Tensor) and x.dtype is torch.uint8 and x.shape == _CARRIER_SHAPE


def _written_names(graph: fx.Graph) -> set[str]:
    """An input has one name in both graphs."""
    return {operand.name for node in graph.nodes for operand in written_operands(node)}


def _first_writer(memory: fx.Node) -> fx.Node:
    return min(user for user in memory.users if memory in written_operands(user))
