"""Moves the numbers that PyTorch wraps in tensors on the CPU, as in `x[:, 0] = 1`, to the GPU."""

import dataclasses

import torch
from torch import fx

from reprise.torch._forms import form_of
from reprise.torch._nodes import first_operand, insert_before

aten = torch.ops.aten

# These only store the number, so it is rounded alike on either device.
_STORES = (
    *(aten.fill.Tensor, aten.copy.default, aten.index_put.default),
    *(aten.masked_fill.Tensor, aten.where.self),
)


def move_host_numbers(module: fx.GraphModule, graph: fx.Graph) -> None:
    """Rewrites a graph that has forms. `module` holds its constants."""
    for node in [node for node in graph.nodes if node.target in _STORES]:
        result = form_of(node)
        for operand in node.all_input_nodes:
            form = form_of(operand)
            if result is None or form is None or form.shape or form.device == result.device:
                continue
            if form.device.type == "cpu" and (number := _number_in(module, operand)) is not None:
                moved = dataclasses.replace(form, device=result.device)
                added = insert_before(node, aten.scalar_tensor.default, number, form=moved)
                added.kwargs = {"dtype": form.dtype, "device": result.device}
                node.replace_input_with(operand, added)


def _number_in(module: fx.GraphModule, node: fx.Node) -> float | None:
    value: object = None
    if node.target is aten.scalar_tensor.default:
        value = node.args[0]
    elif node.target is aten.zeros.default:  # Autograd's, for the places that were written.
        value = 0
    elif node.target is aten.lift_fresh_copy.default and first_operand(node).op == "get_attr":
        value = getattr(module, str(first_operand(node).target)).item()
    return value if isinstance(value, int | float) else None
