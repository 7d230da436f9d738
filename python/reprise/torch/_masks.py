"""What tracing shows of the values of an attention mask."""

import math

import torch
from torch import fx

from reprise.torch._nodes import arguments, first_operand, is_view
from reprise.torch._private import PrivateOps

aten = torch.ops.aten

# In float32, a mask below this leaves nothing of the score that is added to it.
SWAMPING_MASK = -(2.0**29)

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
