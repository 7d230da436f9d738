"""Frees backward ops from what their forward ops saved for them, before the graph is partitioned.

ATen's norms, pooling, attention and losses pass statistics, indices or seeds to their backward ops,
each kernel in a form of its own. A twin's backward takes only the forward op's operands instead.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from reprise.torch import _keyed as keyed
from reprise.torch import _twins as twins
from reprise.torch._draws import Draws
from reprise.torch._masks import MASK_GRADIENT, before_expansion, may_swamp
from reprise.torch._nodes import (
    arguments,
    first_operand,
    insert_before,
    is_pick,
    named_arguments,
    picks,
)
from reprise.torch._private import PrivateOps

aten = torch.ops.aten

# A twin, and its arguments.
TwinCall = tuple[twins.Twin, tuple[Any, ...]]


def _layer_norm(forward: fx.Node) -> TwinCall:
    x, shape, weight, bias, epsilon = arguments(forward)
    return twins.layer_norm, (x, weight, bias, len(shape), epsilon)


def _rms_norm(forward: fx.Node) -> TwinCall:
    x, shape, weight, epsilon = arguments(forward)
    return twins.rms_norm, (x, weight, len(shape), epsilon)


def _group_norm(forward: fx.Node) -> TwinCall:
    x, weight, bias, *_, groups, epsilon = arguments(forward)
    return twins.group_norm, (x, weight, bias, groups, epsilon)


def _batch_norm(forward: fx.Node) -> TwinCall:
    given = named_arguments(forward)
    running = (
        (None, None) if given.get("training") else (given["running_mean"], given["running_var"])
    )
    return twins.batch_norm, (
        given["input"],
        given["weight"],
        given["bias"],
        *running,
        given["eps"],
    )


def _max_pool2d(forward: fx.Node) -> TwinCall:
    return twins.max_pool2d, arguments(forward)


def _attention(forward: fx.Node, backwards: list[fx.Node], draws: Draws) -> TwinCall | None:
    given = named_arguments(forward)
    query, key, causal, probability = (given[n] for n in ("query", "key", "is_causal", "dropout_p"))
    lengths = [operand.meta["val"].shape[2] for operand in (query, key)]
    # Flash attention alone aligns its causal mask with the last key, and not with the first.
    is_flash = forward.target is PrivateOps.flash_attention
    if is_flash and causal and not statically_known_true(lengths[0] == lengths[1]):
        return None
    mask = given.get("attn_mask", given.get("attn_bias"))
    if mask is not None:
        mask = before_expansion(mask, backwards)
    operands = (query, key, given["value"], mask, causal, given["scale"])
    swamps = mask is not None and may_swamp(mask)
    if draw := draws.take(forward):
        is_wanted = any(pick.users for node in backwards for pick in picks(node, MASK_GRADIENT))
        is_learned = mask is not None and (is_wanted or draws.follows_from_learned_input(mask))
        return keyed.attention, (*operands, probability, swamps, is_learned, *draw)
    keep = None
    if probability > 0:
        scores = _insert_traced(forward, twins.empty_scores, query, key)
        drawn = _insert_traced(forward, aten.native_dropout.default, scores, probability, True)
        keep = _insert_traced(forward, operator.getitem, drawn, 1)
    return twins.attention, (*operands, keep, probability, swamps)


def _cross_entropy(forward: fx.Node) -> TwinCall | None:
    scores, labels, weight, reduction, ignore_index = arguments(forward)
    log_softmax = _without_casts(scores)
    rank = scores.meta["val"].dim()
    if log_softmax.target is not PrivateOps.log_softmax or weight is not None or rank < 2:
        return None
    logits, axis, _ = arguments(log_softmax)
    if axis % rank != 1:
        return None
    return twins.cross_entropy, (logits, labels, reduction, ignore_index, scores.meta["val"].dtype)


# For each forward op: its twin, and its backward op.
_PAIRS: dict[Any, tuple[Callable[..., TwinCall | None], Any]] = {
    aten.native_layer_norm.default: (_layer_norm, aten.native_layer_norm_backward.default),
    PrivateOps.rms_norm: (_rms_norm, PrivateOps.rms_norm_backward),
    aten.native_group_norm.default: (_group_norm, aten.native_group_norm_backward.default),
    aten.max_pool2d_with_indices.default: (
        _max_pool2d,
        aten.max_pool2d_with_indices_backward.default,
    ),
    aten.nll_loss_forward.default: (_cross_entropy, aten.nll_loss_backward.default),
    aten.nll_loss2d_forward.default: (_cross_entropy, aten.nll_loss2d_backward.default),
    **dict.fromkeys(
        (
            PrivateOps.batch_norm_functional,
            PrivateOps.batch_norm_no_training,
            PrivateOps.batch_norm_no_statistics,
        ),
        (_batch_norm, aten.native_batch_norm_backward.default),
    ),
    **{forward: (_attention, backward) for forward, backward in PrivateOps.attention_kernels},
}


def rewrite_pairs(module: fx.GraphModule, draws: Draws) -> None:
    """Rewrites a joint graph, or one that has no backward."""
    for forward in [node for node in module.graph.nodes if node.target in _PAIRS]:
        twin_of, backward_op = _PAIRS[forward.target]
        # A twin would be slower than ATen's op, and Reprise could not take it either.
        if first_operand(forward).meta["val"].dtype == torch.float64:
            continue
        backwards, others = _users_of_saved(forward, backward_op)
        if others and twin_of is _attention:
            continue
        call = twin_of(forward, backwards, draws) if twin_of is _attention else twin_of(forward)
        if call is None:
            continue
        twin, args = call
        for backward in backwards:
            last = (
                _log_softmax_backward(backward, forward)
                if twin is twins.cross_entropy
                else backward
            )
            if last is not None:
                _replace_backward(last, first_operand(backward), call)
                _erase_unused(backward)
        # The other forward ops have lowerings of their own, which give only the first result.
        if twin in (twins.attention, keyed.attention, twins.cross_entropy):
            for result in picks(forward, 0):
                result.replace_all_uses_with(insert_before(result, twin, *args))
            _erase_unused(forward)


def _insert_traced(node: fx.Node, target: Callable[..., Any], *args: Any) -> fx.Node:
    with first_operand(node).meta["val"].fake_mode:
        value = target(*fx.map_arg(args, lambda operand: operand.meta["val"]))
    return insert_before(node, target, *args, val=value)


def _without_casts(node: fx.Node) -> fx.Node:
    while node.target is aten.alias.default or _is_floating_cast(node):
        node = first_operand(node)
    return node


def _is_floating_cast(node: fx.Node) -> bool:
    if node.target is not PrivateOps.to_copy:
        return False
    before, after = first_operand(node).meta["val"], node.meta["val"]
    both_float = before.is_floating_point() and after.is_floating_point()
    return bool(both_float and before.device == after.device)


def _users_of_saved(forward: fx.Node, backward_op: Any) -> tuple[list[fx.Node], list[fx.Node]]:
    """Returns the backward ops that take any result but the first, and the other ops that do."""
    users: dict[fx.Node, None] = {}
    pending = [pick for pick in forward.users if pick.args[1] != 0]
    while pending:
        for user in pending.pop().users:
            if user.target is aten.alias.default:
                pending.append(user)
            else:
                users[user] = None
    # New running statistics are results too, and a later call of the same layer may take them.
    backwards = [u for u in users if u.target is backward_op and u.args[1] is forward.args[0]]
    return backwards, [user for user in users if user not in backwards]


def _log_softmax_backward(nll_backward: fx.Node, forward: fx.Node) -> fx.Node | None:
    """Returns the op that ends the loss's gradient, unless other gradients join it before."""
    node = nll_backward
    while len(node.users) == 1:
        (node,) = node.users
        if node.target is PrivateOps.log_softmax_backward:
            log_softmax = _without_casts(first_operand(forward))
            return node if _without_casts(arguments(node)[1]) is log_softmax else None
        if not _is_floating_cast(node):
            break
    return None


def _replace_backward(backward: fx.Node, gradient: fx.Node, call: TwinCall) -> None:
    twin, args = call
    value = backward.meta["val"]
    is_single = isinstance(value, torch.Tensor)
    values = [value] if is_single else list(value)
    wanted = [
        is_single or any(pick.users for pick in picks(backward, index))
        for index in range(len(values))
    ]
    target = keyed.attention_backward if twin is keyed.attention else twins.BACKWARD[twin]
    added = insert_before(backward, target, gradient, wanted, *args, val=tuple(values))
    backward.replace_all_uses_with(
        insert_before(backward, operator.getitem, added, 0) if is_single else added
    )


def _erase_unused(node: fx.Node) -> None:
    """Attention counts as random, so FX would keep it although nothing uses its results."""
    for user in list(node.users):
        if is_pick(user) or user.target is aten.alias.default:
            _erase_unused(user)
    if not node.users:
        node.graph.erase_node(node)
