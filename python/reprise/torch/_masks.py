"""What tracing shows of an attention mask."""

import math
from collections.abc import Sequence

import torch
from torch import fx

from reprise.torch._nodes import arguments, first_operand, is_view, picks
from reprise.torch._private import PrivateOps, traced_sizes

aten = torch.ops.aten

# In float32, a mask below this leaves nothing of the score that is added to it.
SWAMPING_MASK = -(2.0**29)

# Among the results of attention's backward ops.
MASK_GRADIENT = 3

# For each op that only chooses among some of its arguments, their positions.
_CHOICES = {
    aten.where.self: (1, 2),
    aten.masked_fill.Scalar: (0, 2),
    aten.constant_pad_nd.default: (0, 2),
    aten.scalar_tensor.default: (0,),
    aten.full.default: (1,),
    aten.full_like.default: (1,),
    aten.zeros.default: (),
    aten.zeros_like.default: (),
    aten.clone.default: (0,),
    PrivateOps.to_copy: (0,),
}


def may_swamp(mask: object) -> bool:
    """Returns whether a mask may have a finite number below `SWAMPING_MASK`.

    One that PyTorch has made of booleans has none, and then no layer needs to look for such rows.
    """
    if not isinstance(mask, fx.Node):
        return not isinstance(mask, int | float) or -math.inf < mask < SWAMPING_MASK
    if getattr(mask.meta.get("val"), "dtype", None) in (torch.float16, torch.bool):
        return False
    if mask.target in _CHOICES:
        return any(may_swamp(arguments(mask)[index]) for index in _CHOICES[mask.target])
    is_same_values = is_view(mask) and mask.target is not aten.view.dtype
    return not is_same_values or may_swamp(first_operand(mask))


def before_expansion(mask: fx.Node, backwards: Sequence[fx.Node]) -> fx.Node:
    """Returns the mask as it was before PyTorch expanded it to every sample and head.

    The backward ops then give that one's gradient, in place of a large one that is only summed.
    """
    if mask.target is not aten.expand.default:
        return mask
    given = first_operand(mask)
    gradients = [pick for node in backwards for pick in picks(node, MASK_GRADIENT) if pick.users]
    if not all(_is_only_summed_to(gradient, given) for gradient in gradients):
        return mask
    for gradient in gradients:
        (total,) = gradient.users
        backward = first_operand(gradient)
        gradient.meta["val"] = total.meta["val"]
        backward.meta["val"] = (*backward.meta["val"][:MASK_GRADIENT], total.meta["val"])
        total.replace_all_uses_with(gradient)
        mask.graph.erase_node(total)
    return given


def _is_only_summed_to(gradient: fx.Node, like: fx.Node) -> bool:
    if [user.target for user in gradient.users] != [aten.sum.dim_IntList]:
        return False
    total, wanted = (node.meta["val"] for node in (*gradient.users, like))
    return traced_sizes(total.shape) == traced_sizes(wanted.shape)
