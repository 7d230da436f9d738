"""Frees ops from the operands of which they use only the form.

A random op that stays in PyTorch and waits for no data moves to the start of the step, and does not
cut Reprise's part in two.
"""

import dataclasses
import operator

import torch
from torch import fx

from reprise.torch import _keyed as keyed
from reprise.torch import _twins as twins
from reprise.torch._forms import form_of, known_form
from reprise.torch._nodes import arguments, first_operand, insert_before, picks

aten = torch.ops.aten

_DRAWS_LIKE_AN_OPERAND = (
    *(aten.bernoulli.p, aten.bernoulli.Tensor, aten.exponential.default, aten.uniform.default),
    *(aten.normal_functional.default, aten.rand_like.default, aten.randn_like.default),
    *(aten.randint_like.default, aten.randint_like.low_dtype),
)

FORM_OF_FIRST_OPERAND_ONLY = frozenset(
    {
        *_DRAWS_LIKE_AN_OPERAND,
        *(keyed.OF_OP[op] for op in _DRAWS_LIKE_AN_OPERAND),
        keyed.dropout_mask,
        aten.copy.default,
        aten.empty_like.default,
        aten.fill.Scalar,
        aten.fill.Tensor,
        aten.full_like.default,
        aten.new_empty.default,
        aten.new_empty_strided.default,
        aten.new_full.default,
        aten.new_ones.default,
        aten.new_zeros.default,
        aten.ones_like.default,
        aten.zero.default,
        aten.zeros_like.default,
    }
)


def template(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> torch.Tensor:
    """Stands for an operand whose values do not matter. A lowering gets None in its place."""
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)


def use_templates(graph: fx.Graph) -> None:
    """Rewrites a graph that has forms."""
    for node in list(graph.nodes):
        if node.target is aten.native_dropout.default:
            _separate_mask(node)
        elif node.target in FORM_OF_FIRST_OPERAND_ONLY:
            _replace_first_operand(node)


def _replace_first_operand(node: fx.Node) -> None:
    form = form_of(first_operand(node))
    if form is not None:
        args = (form.shape, form.strides, form.dtype, form.device)
        node.update_arg(0, insert_before(node, template, *args, form=form))


def _separate_mask(node: fx.Node) -> None:
    x, probability, training = arguments(node)
    if form_of(x) is None or training is False:
        return
    _replace_first_operand(node)
    for result in picks(node, 0):
        mask_form = dataclasses.replace(known_form(result), dtype=torch.bool)
        keep = insert_before(result, operator.getitem, node, 1, form=mask_form)
        result.replace_all_uses_with(insert_before(result, twins.dropout, x, keep, probability))
