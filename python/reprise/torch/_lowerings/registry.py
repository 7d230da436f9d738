"""The table of lowerings, and what they all use.

A lowering takes a `Call` and then every argument of the op's schema by position, with Reprise's
tensors for PyTorch's. Of several results it may leave out, or give None for, those it cannot make.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from torch import fx

import reprise as rp
from reprise.torch import _twins as twins
from reprise.torch._forms import DTYPES, Form, known_form
from reprise.torch._nodes import arguments, is_pick, picks, written_operands

Lowering = TypeVar("Lowering", bound=Callable[..., Any])
Term = rp.Tensor | float

LOWERINGS: dict[Any, Callable[..., Any]] = {}

# Whether one of these is taken depends on more than its arguments and the forms of its results.
SEE_THEIR_SURROUNDINGS: set[Any] = set()

_FLOATING = (rp.DType.float32, rp.DType.bfloat16, rp.DType.float16)


class UnsupportedError(Exception):
    """Leaves a call in PyTorch. The user sees the message."""


def require(condition: object, reason: str) -> None:
    """Leaves the call in PyTorch unless the condition holds."""
    if not condition:
        raise UnsupportedError(reason)


@dataclass(frozen=True)
class Call:
    """A node that is being lowered."""

    device: rp.Device
    node: fx.Node

    @property
    def form(self) -> Form:
        """The traced result, of an op that has one."""
        return known_form(self.node)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.form.shape

    @property
    def dtype(self) -> rp.DType:
        return DTYPES[self.form.dtype]

    def operand_form(self, index: int) -> Form:
        return known_form(arguments(self.node)[index])

    def dtype_of(self, index: int) -> rp.DType:
        """The traced dtype of one of several results, which is used."""
        return DTYPES[known_form(picks(self.node, index)[0]).dtype]

    def uses(self, index: int) -> bool:
        """Returns whether one of several results is needed."""
        return bool(picks(self.node, index))


def lowers(*targets: Any, sees_surroundings: bool = False) -> Callable[[Lowering], Lowering]:
    """Registers a lowering. That of a twin serves for the twin's backward too."""

    def register(lowering: Lowering) -> Lowering:
        SEE_THEIR_SURROUNDINGS.update(targets if sees_surroundings else ())
        for target in targets:
            LOWERINGS[target] = lowering
            if target in twins.BACKWARD:
                LOWERINGS[twins.BACKWARD[target]] = _backward_of(lowering)
        return lowering

    return register


def _backward_of(lowering: Callable[..., rp.Tensor]) -> Callable[..., Any]:
    def backward(call: Call, gradient: rp.Tensor, wanted: Sequence[bool], *args: Any) -> Any:
        # The partitioner may have left some of the gradients without a user.
        used = [is_wanted and call.uses(index) for index, is_wanted in enumerate(wanted)]
        found = gradients_of(lambda *operands: lowering(call, *operands), args, used, gradient)
        # With operands of several dtypes, PyTorch may trace a wider gradient than its operand.
        return [None if x is None else to(x, call.dtype_of(index)) for index, x in enumerate(found)]

    return backward


def gradients_of(
    forward: Callable[..., rp.Tensor],
    operands: Sequence[Any],
    wanted: Sequence[bool],
    gradient: rp.Tensor,
) -> list[rp.Tensor | None]:
    """Issues `forward` again for its gradients. The planner drops what those do not need of it."""
    tracked = {i: rp.track_gradient(operands[i]) for i, is_wanted in enumerate(wanted) if is_wanted}
    if not tracked:
        return [None] * len(wanted)
    result = forward(*(tracked.get(index, operand) for index, operand in enumerate(operands)))
    found = iter(rp.pull_back(result, to(gradient, result.dtype), list(tracked.values())))
    return [rp.stop_gradient(next(found)) if is_wanted else None for is_wanted in wanted]


def lower(
    node: fx.Node,
    device: rp.Device,
    to_read: Callable[[fx.Node], Any],
    to_write: Callable[[fx.Node], Any],
) -> Any:
    """Issues the ops of a node, and holds their results to the traced shapes and dtypes."""
    written = written_operands(node)
    args: Any = fx.map_arg(arguments(node), lambda x: to_write(x) if x in written else to_read(x))
    value = LOWERINGS[node.target](Call(device, node), *args)
    if isinstance(value, rp.Tensor):
        _check_result(node, value)
        return value
    for user in node.users:
        index = user.args[1] if is_pick(user) else None
        is_made = isinstance(index, int) and index < len(value) and value[index] is not None
        require(is_made, "a result is needed that Reprise's op does not have")
        _check_result(user, value[index])
    return value


def _check_result(node: fx.Node, value: rp.Tensor) -> None:
    form = known_form(node)
    if value.shape != form.shape or value.dtype != DTYPES[form.dtype]:
        raise UnsupportedError(f"Reprise's result is {value.layout}, and PyTorch's {form.layout}")


def to(x: rp.Tensor, dtype: rp.DType) -> rp.Tensor:
    """Returns `x` in `dtype`, without a copy if it is so."""
    return x if x.dtype == dtype else rp.cast(x, dtype)


def wide(x: rp.Tensor) -> rp.Tensor:
    """Returns a floating `x` in float32, so that several steps round once, as ATen's ops do."""
    return to(x, rp.DType.float32) if is_floating(x.dtype) else x


def without_repeats(x: rp.Tensor) -> rp.Tensor:
    """Returns `x` with size 1 along each axis to which it was broadcast."""
    for axis, (size, stride) in enumerate(zip(x.shape, x.layout.strides, strict=True)):
        if stride == 0 and size > 1:
            x = rp.slice(x, axis, 0, 1)
    return x


def is_floating(dtype: rp.DType) -> bool:
    return dtype in _FLOATING
