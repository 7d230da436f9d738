"""What ops give, without values. A model repeats its layers, so each answer is kept."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor, fx

from reprise.torch._expressions import SYMBOLIC, expression_of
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
        args, kwargs = fx.map_arg((args, kwargs), lambda node: node.meta["val"])
        sees_data = any(tag in getattr(op, "tags", ()) for tag in _SEE_DATA)
        with outside_tracing(), self.mode, python_dispatcher():
            if sees_data:
                # A fake tensor remembers the symbol for its data, and ours stand for many tensors.
                args = fx.node.map_aggregate(args, _new_tensor)
            result = op(*args, **kwargs)
        if not self.mode.shape_env.pending_fresh_unbacked_symbols:
            result = self._results[key] = fx.node.map_aggregate(result, self.shared)
        return result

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


def _new_tensor(x: Any) -> Any:
    return x.clone() if isinstance(x, Tensor) else x
