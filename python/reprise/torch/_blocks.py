"""Puts a stage's small saved values into one allocation, which autograd saves in their place.

Each tensor that passes from a forward to a backward graph costs the host more than a small one
costs the device. AOTAutograd finds the saved tensors by counting from both ends of the forward
graph's outputs, so the two graphs are free to agree on fewer than were traced.
"""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch._functorch.partitioners import is_sym_node
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from torch.utils._pytree import tree_leaves

from reprise.torch._forms import known_form
from reprise.torch._lowerings import LOWERINGS
from reprise.torch._nodes import is_view, outputs_of
from reprise.torch._sizes import Symbols

ALIGNMENT_BYTES = 256

# A larger value gains little, and would keep the whole block's memory from being used again. On the
# CPU, a large block would also come fresh from the system at each step.
_MAX_VALUE_BYTES = {"cpu": 64 * 2**10, "cuda": 32 * 2**20}

_SLOTS = "reprise_slots"
_CONTENTS = "_reprise_contents"


class Place(NamedTuple):
    """Where in a block a value lies."""

    slot: int
    """The index of the value among the backward graph's traced inputs."""
    offset_bytes: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


# Unlike a tuple, it is hashed only once.
Contents = frozenset[Place]


def are_allowed(traced: fx.Graph, inputs: Sequence[Any]) -> bool:
    """Returns whether PyTorch will let a graph of Dynamo's save other tensors than it traces.

    It counts them if there are tensor subclasses, and compiled autograd relies on the traced ones.
    """
    values = tree_leaves([inputs, [node.meta.get("example_value") for node in traced.nodes]])
    has_subclass = any(map(is_traceable_wrapper_subclass, values))
    return not (torch._dynamo.config.compiled_autograd or has_subclass)


def note_slots(forward: fx.Graph, backward: fx.Graph, first: int) -> None:
    """Notes which saved values may go into blocks. `first` is the number of the first saved one."""
    if not Symbols(backward).are_all_inputs:
        return
    # The backward graph takes the saved numbers, and then the saved tensors in their order.
    count = count_saved_numbers(backward)
    inputs = backward.find_nodes(op="placeholder")[count:]
    slots = {
        first + index: count + index
        for index, (saved, node) in enumerate(
            zip(outputs_of(forward)[first:], inputs, strict=False)
        )
        if isinstance(saved, fx.Node)
        and not saved.meta.get("saved_tensor_with_no_vc_check")
        and _is_likely_read_in_place(node)
    }
    forward.output_node().meta[_SLOTS] = (first, slots)


def count_saved_numbers(backward: fx.Graph) -> int:
    """Returns the index among a backward graph's inputs at which the blocks arrive."""
    return len(list(itertools.takewhile(is_sym_node, backward.find_nodes(op="placeholder"))))


def _is_likely_read_in_place(node: fx.Node) -> bool:
    """An op that stays in PyTorch would need a copy."""
    return all(
        user.target in LOWERINGS and (not is_view(user) or _is_likely_read_in_place(user))
        for user in node.users
    )


def find_slots(forward: fx.Graph) -> tuple[int, dict[fx.Node, int]]:
    """Returns where among the outputs blocks belong, and the slot of each value that suits one."""
    first, slots = forward.output_node().meta.get(_SLOTS, (0, {}))
    outputs = outputs_of(forward)
    counts = Counter(outputs)
    found = {outputs[index]: slot for index, slot in slots.items() if counts[outputs[index]] == 1}
    return first, {node: slot for node, slot in found.items() if isinstance(node, fx.Node)}


def is_small(node: fx.Node) -> bool:
    """Returns whether a result of Reprise's is worth a place in a block."""
    form = known_form(node)
    size_bytes: int = form.element_count * form.dtype.itemsize
    return size_bytes <= _MAX_VALUE_BYTES[form.device.type]


def label(block: Tensor, contents: Contents) -> None:
    """Tells the backward graph what lies in a block."""
    setattr(block, _CONTENTS, contents)


def read_labels(inputs: Sequence[Any], first: int) -> tuple[Contents, ...]:
    """Returns the contents of the blocks among a backward graph's inputs."""
    labels = []
    for block in itertools.islice(inputs, first, None):
        if (contents := getattr(block, _CONTENTS, None)) is None:
            break
        labels.append(contents)
    return tuple(labels)


def take_copy(block: Tensor, place: Place) -> Tensor:
    """Returns a value for PyTorch, whose ops may rely on its lying first in its memory."""
    offset = place.offset_bytes // place.dtype.itemsize
    return block.view(place.dtype).as_strided(place.shape, place.strides, offset).clone()
