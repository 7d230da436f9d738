"""Turns the random ops of a graph into keyed ones, before it is partitioned.

A reentrant checkpoint runs the same code first as inference and then as training, and both must
draw alike. So nothing here may depend on whether the graph has a backward pass.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from reprise.torch import _keyed as keyed
from reprise.torch import _private
from reprise.torch._forms import DTYPES, MAX_RANK, memory_order
from reprise.torch._nodes import (
    arguments,
    first_operand,
    insert_before,
    is_draw,
    named_arguments,
    picks,
)
from reprise.torch._templates import FORM_OF_FIRST_OPERAND_ONLY

aten = torch.ops.aten

# So many numbers are set aside for each op, whose lowering may draw more than once.
_NUMBERS_PER_OP = 256

# In a node's meta. Nodes with the same number are one draw, which a checkpoint has repeated.
DRAW_NUMBER = "reprise_draw_number"


class Draws:
    """The draws of a graph that Reprise makes, and their key.

    Until `draw_key_in`, the key is an input, which no partitioner would compute a second time.
    """

    def __init__(
        self, graph: fx.Graph, ops: Iterable[fx.Node], learned: Iterable[int] = ()
    ) -> None:
        """`ops` are those whose draws may be taken, and `learned` the inputs with gradients."""
        self._graph = graph
        self._key: fx.Node | None = None
        values = (node.meta.get("val") for node in graph.nodes)
        gpus = {x.device for x in values if isinstance(x, Tensor) and x.is_cuda}
        # With several GPUs, the forward and the backward graph may not run on the same one.
        self._device = None if len(gpus) > 1 else next(iter(gpus), torch.device("cpu"))
        drawing = (node for node in ops if draws(node))
        self._numbers = {
            node: node.meta.get(DRAW_NUMBER, index) * _NUMBERS_PER_OP
            for index, node in enumerate(drawing)
        }
        inputs = graph.find_nodes(op="placeholder")
        self._learned = {inputs[index] for index in learned}
        if _private.is_deterministic() or _private.is_cudnn_deterministic():
            # Attention then has another kernel for a learned mask. A value that a reentrant
            # checkpoint computes before this graph needs a gradient only in the second run.
            self._learned |= {x for x in inputs if _is_floating(x.meta.get("val"))}

    @property
    def key(self) -> fx.Node | None:
        """The input that has the key, if any draw was taken."""
        return self._key

    def take(self, node: fx.Node) -> tuple[fx.Node, int] | None:
        """Returns the key and the number of an op's draw, unless that has to stay in PyTorch."""
        if node not in self._numbers:
            return None
        given = named_arguments(node)
        result = node.meta["val"] if isinstance(node.meta["val"], Tensor) else node.meta["val"][0]
        values = [result, *(operand.meta.get("val") for operand in node.all_input_nodes)]
        if given.get("generator") is not None or given.get("pin_memory"):
            return None
        if not all(map(self._is_plain, values)):
            return None
        if self._key is None:
            self._key = self._add_key(result)
        return self._key, self._numbers[node]

    def follows_from_learned_input(self, node: fx.Node) -> bool:
        """Returns whether a gradient may be asked of the value, in this run or a repeated one."""
        pending, seen = [node], {node}
        while pending:
            node = pending.pop()
            if node in self._learned:
                return True
            value = node.meta.get("val")
            if isinstance(value, Tensor | tuple | list) and not _is_integral(value):
                ignored = node.target in FORM_OF_FIRST_OPERAND_ONLY
                operands = set(node.all_input_nodes[ignored:])
                pending += operands - seen
                seen |= operands
        return False

    def rewrite(self) -> None:
        """Replaces all but attention, which `_pairs` does."""
        for node in list(self._graph.nodes):
            is_known = node.target is aten.native_dropout.default or node.target in keyed.OF_OP
            if not is_known or (draw := self.take(node)) is None:
                continue
            if node.target is aten.native_dropout.default:
                _replace_dropout(node, draw)
            else:
                added = insert_before(node, keyed.OF_OP[node.target], *arguments(node), *draw)
                node.replace_all_uses_with(added)
                self._graph.erase_node(node)

    def draw_key_in(self, module: fx.GraphModule) -> None:
        """Has the graph, or its forward part, draw the key where it took it as an input."""
        if self._key is None:
            return
        inputs = module.graph.find_nodes(op="placeholder")
        (given,) = (node for node in inputs if node.name == self._key.name)
        with module.graph.inserting_after(inputs[-1]):
            drawn = module.graph.call_function(keyed.draw_key, (self._device,))
        drawn.meta["val"] = given.meta["val"]
        given.replace_all_uses_with(drawn)
        module.graph.erase_node(given)
        module.recompile()

    def _is_plain(self, value: Any) -> bool:
        """Whatever passes is sure to be lowered, forward and backward."""
        if value is None or free_unbacked_symbols(value):
            return False
        return not isinstance(value, Tensor) or (
            value.device == self._device
            and value.dtype in DTYPES
            and value.dim() <= MAX_RANK
            and value.layout == torch.strided
            and not (value.is_nested or value.is_neg())
        )

    def _add_key(self, beside: Any) -> fx.Node:
        nodes = self._graph.nodes
        later = (x for x in nodes if x.op != "placeholder" or _private.is_gradient_input(x))
        with self._graph.inserting_before(next(later)):
            key = self._graph.placeholder("random_key")
        with beside.fake_mode:
            key.meta["val"] = torch.empty(keyed.KEY_SHAPE, dtype=torch.int64, device=self._device)
        return key


def draws(node: fx.Node) -> bool:
    """Returns whether the op takes random numbers with these arguments."""
    if not is_draw(node):
        return False
    given = named_arguments(node)
    return given.get("dropout_p") != 0 and given.get("train") is not False


def _is_floating(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _is_integral(value: Any) -> bool:
    return isinstance(value, Tensor) and not value.is_floating_point()


def _replace_dropout(node: fx.Node, draw: tuple[fx.Node, int]) -> None:
    x, probability, _ = arguments(node)
    is_valid = isinstance(probability, fx.Node) or 0 <= probability <= 1
    if not is_valid or _is_integral(x.meta["val"]):
        return
    order = memory_order(_private.traced_sizes(node.meta["val"][0].stride()))
    options = (probability, order, *draw)
    for result in picks(node, 0):
        result.replace_all_uses_with(insert_before(result, keyed.dropout, x, *options))
    for mask in picks(node, 1):
        for backward in list(_gradients_through(mask, probability)):
            added = insert_before(backward, keyed.dropout, first_operand(backward), *options)
            backward.replace_all_uses_with(added)
            node.graph.erase_node(backward)
        mask.replace_all_uses_with(insert_before(mask, keyed.dropout_mask, x, *options))
    for pick in list(node.users):
        node.graph.erase_node(pick)
    node.graph.erase_node(node)


def _gradients_through(mask: fx.Node, probability: Any) -> Iterator[fx.Node]:
    for user in mask.users:
        if user.target is aten.alias.default:
            yield from _gradients_through(user, probability)
        elif user.target is aten.native_dropout_backward.default:
            gradient, _, scale = arguments(user)
            is_own = isinstance(scale, float) and isinstance(probability, float)
            is_own = is_own and math.isclose(scale * (1 - probability), 1, rel_tol=1e-6)
            if is_own and _has_shape_of(gradient.meta["val"], mask.meta["val"]):
                yield user


def _has_shape_of(x: Tensor, other: Tensor) -> bool:
    return _private.traced_sizes(x.shape) == _private.traced_sizes(other.shape)
