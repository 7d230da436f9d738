"""What ops give, without values. A model repeats its layers, so each answer is kept."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from reprise.torch._expressions import SYMBOLIC, expression_of
from reprise.torch._nodes import is_draw, is_view, memory_of, written_operands
from reprise.torch._private import outside_tracing
from reprise.torch._private_tracing import python_dispatcher

_SEE_DATA = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)


class Fakes:
    """Fake tensors of one `FakeTensorMode`. Those with the same form are one object."""

    def __init__(self, mode: Any) -> None:
        self.mode = mode
        self._of_form: dict[Hashable, Tensor] = {}
        # With the tensor itself, which keeps its id in use.
        self._of_tensor: dict[int, tuple[Tensor, Tensor]] = {}
        self._results: dict[Hashable, Any] = {}
        self._masks: dict[Hashable, Tensor] = {}

    def empty(self, shape: Any, strides: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
        op = torch.ops.aten.empty_strided.default
        result: Tensor = self.call(op, (shape, strides), {"dtype": dtype, "device": device})
        return result

    def packed(self, x: Tensor) -> Tensor:
        """Returns a tensor like `x` that has its memory to itself, and no gaps."""
        result: Tensor = self.call(torch.ops.aten.empty_like.default, (x,), {})
        return result

    def call(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Takes an op that changes nothing, and fake tensors or their nodes."""
        key = (op, self._key(args), self._key(tuple(kwargs.items())), torch.get_default_dtype())
        if key in self._results:
            return self._results[key]
        sees_data = any(tag in getattr(op, "tags", ()) for tag in _SEE_DATA)
        with outside_tracing(), self.mode, python_dispatcher():
            if sees_data:
                args = fx.node.map_aggregate(args, self._with_own_data)
            args, kwargs = fx.map_arg((args, kwargs), lambda node: node.meta["val"])
            result = op(*args, **kwargs)
        has_new_symbols = self.mode.shape_env.pending_fresh_unbacked_symbols
        if not (has_new_symbols or (sees_data and free_unbacked_symbols(result))):
            result = self._results[key] = fx.node.map_aggregate(result, self.shared)
        return result

    def _with_own_data(self, x: Any) -> Any:
        """A fake tensor remembers the symbol for its data, and ours stand for many tensors.

        Masks that must be equal share one, so that what they select has one size.
        """
        fake = x.meta["val"] if isinstance(x, fx.Node) else x
        if not isinstance(fake, Tensor):
            return fake
        if not isinstance(x, fx.Node) or fake.dtype != torch.bool or not fake.dim():
            return fake.clone()
        return self._masks.setdefault(_recipe(x, None, depth=4), fake.clone())

    def _key(self, x: Any) -> Hashable:
        if isinstance(x, fx.Node):
            x = x.meta["val"]
        if isinstance(x, Tensor):
            return id(self.shared(x))
        if isinstance(x, tuple | list):
            return tuple(map(self._key, x))
        return type(x), expression_of(x) if isinstance(x, SYMBOLIC) else x

    def shared(self, x: Any) -> Any:
        """Returns the first tensor that had the form of `x`."""
        if not isinstance(x, Tensor) or x.layout != torch.strided:
            return x
        if id(x) not in self._of_tensor:
            numbers = (*x.shape, *x.stride(), x.storage_offset(), x.untyped_storage().nbytes())
            form = (*map(expression_of, numbers), x.dtype, x.device, x.is_conj(), x.is_neg())
            self._of_tensor[id(x)] = x, self._of_form.setdefault(form, x)
        return self._of_tensor[id(x)][1]


def _recipe(x: Any, user: fx.Node | None, depth: int) -> Hashable:
    """Returns something that is equal only for equal values. `user` reads it, or else the end."""
    if isinstance(x, tuple | list):
        return tuple(_recipe(item, user, depth) for item in x)
    if not isinstance(x, fx.Node):
        return type(x), x
    is_plain = is_view(x) or torch.Tag.pointwise in getattr(x.target, "tags", ())
    if depth and is_plain and not (is_draw(x) or x.kwargs):
        return x.target, _recipe(x.args, user if is_view(x) else x, depth - 1)
    memory = memory_of(x)
    writers = (one for one in memory.users if memory in written_operands(one))
    return x, sum(user is None or writer < user for writer in writers)
