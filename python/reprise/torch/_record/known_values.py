"""The values that are known while tracing, because no input has a part in them."""

from typing import Any

import torch
from torch import Tensor, fx

from reprise.torch._expressions import SYMBOLIC
from reprise.torch._nodes import is_draw, is_pick
from reprise.torch._private import schema_of

aten = torch.ops.aten

_MOST_OPS = 1000


def value_of(node: fx.Node, constants: object) -> Tensor | None:
    """Runs the ops behind a node. A size among their arguments is fixed by that."""
    if _is_never_true(node):
        return torch.tensor(False, device="cpu")
    needed, pending = {node}, [node]
    while pending:
        one = pending.pop()
        is_op = schema_of(one.target) or is_pick(one) or one.op == "get_attr"
        if not (is_op or _is_size(one)) or is_draw(one) or len(needed) > _MOST_OPS:
            return None
        pending += set(one.all_input_nodes) - needed
        needed.update(one.all_input_nodes)
    values: dict[fx.Node, Any] = {}
    for one in sorted(needed):
        if one.op == "get_attr":
            values[one] = getattr(constants, one.target)
        elif _is_size(one):
            number = one.meta["val"]
            values[one] = (float if isinstance(number, torch.SymFloat) else int)(number)
        else:
            args, kwargs = fx.map_arg((one.args, one.kwargs), values.__getitem__)
            values[one] = one.target(*args, **kwargs)
    result: Tensor = values[node]
    return result


def _is_size(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), SYMBOLIC) and not node.args


def _is_never_true(node: fx.Node) -> bool:
    """Models that can drop layers ask whether a uniform number is below zero."""
    if node.target is aten.ne.Scalar and node.args[1] == 0:
        node = node.args[0]
    if node.target is not aten.lt.Scalar or node.args[0].target is not aten.rand.default:
        return False
    return isinstance(node.args[1], int | float) and node.args[1] <= 0
