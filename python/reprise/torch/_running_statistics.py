"""Lets batch norm move its running statistics in place, which saves four copies for each layer."""

import torch
from torch import fx

from reprise.torch._nodes import arguments, is_barrier, picks
from reprise.torch._private import PrivateOps

aten = torch.ops.aten

# Of the mean and the variance, among the op's operands and among its results alike.
_POSITIONS = (3, 4)


def update_in_place(graph: fx.Graph) -> None:
    """Rewrites each batch norm that is alone in using its running statistics."""
    functional = PrivateOps.batch_norm_functional
    for node in graph.find_nodes(op="call_function", target=functional):
        copies = [copy for index in _POSITIONS if (copy := _copy_back(node, index))]
        if len(copies) == len(_POSITIONS):
            for copy in copies:
                new_value = arguments(copy)[1]
                graph.erase_node(copy)
                graph.erase_node(new_value)
            node.target = PrivateOps.batch_norm


def _copy_back(node: fx.Node, index: int) -> fx.Node | None:
    statistic = arguments(node)[index]
    others = [user for user in statistic.users if user is not node and not is_barrier(user)]
    match others, picks(node, index):
        case [copy], [new_value] if (
            copy.target is aten.copy_.default
            and copy.args[:2] == (statistic, new_value)
            and len(new_value.users) == 1
            and not copy.users
        ):
            assert isinstance(copy, fx.Node)
            return copy
    return None
