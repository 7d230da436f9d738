"""Follows the `.grad` of each real tensor through a trace, and sets it after each replay."""

import collections
import itertools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

import reprise as rp
from reprise.torch import _private_tracing as private
from reprise.torch._private import PrivateOps
from reprise.torch._record.aliases import Alias, Memory, Traced
from reprise.torch._record.tracer import Tracer

aten = torch.ops.aten

read_gradient: Callable[[Tensor], Tensor | None] = private.TensorBase.grad.__get__
write_gradient: Callable[[Tensor, Tensor | None], None] = private.TensorBase.grad.__set__

_NOT_KEPT = (
    "the recorded step did not keep this gradient, as its optimizer has used it. To keep it, pass "
    "keep_gradients=True to reprise.torch.record. To start anew, call zero_grad()"
)


class Dropped(Tensor):  # type: ignore[misc]
    """In place of a gradient that was not kept. It can be zeroed or moved, but not read."""

    owner: Callable[[], Tensor | None]
    __torch_function__ = private.no_torch_function

    @classmethod
    def __torch_dispatch__(cls, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.name().removeprefix("aten::").removeprefix(private.FOR_EACH) == "zero_":
            for x in args[0] if isinstance(args[0], list) else args[:1]:
                owner = x.owner() if isinstance(x, Dropped) else None
                if owner is not None and read_gradient(owner) is x:
                    write_gradient(owner, torch.zeros_like(owner, requires_grad=False))
                elif not isinstance(x, Dropped):
                    x.zero_()
            return None if isinstance(args[0], list) else args[0]
        if op in (aten.detach.default, PrivateOps.to_copy):
            options = {name: (kwargs or {}).get(name) for name in ("dtype", "device")}
            return dropped_for(args[0], args[0].owner, **options)
        raise rp.InvalidState(_NOT_KEPT)

    def __repr__(self, *_: Any, **__: Any) -> str:
        return f"<{_NOT_KEPT}>"

    def tolist(self, *_: Any, **__: Any) -> Any:
        raise rp.InvalidState(_NOT_KEPT)

    numpy = data_ptr = untyped_storage = __deepcopy__ = __reduce_ex__ = tolist

    def share_memory_(self) -> "Dropped":
        return self


def dropped_for(
    like: Tensor, owner: Callable[[], Tensor | None], dtype: Any = None, device: Any = None
) -> Dropped:
    form = (like.shape, like.stride(), 0, dtype or like.dtype, device or like.device)
    with torch.inference_mode(False):
        dropped: Dropped = private.new_wrapper(Dropped, *form)
    dropped.owner = owner
    return dropped


class _EndOfStep(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(_: Any, result: Tensor, __: Tensor) -> Tensor:
        return result.detach()

    @staticmethod
    def backward(*_: Any) -> NoReturn:
        raise rp.InvalidState(
            "a backward pass cannot enter a step of reprise.torch.record. Call backward() inside "
            "the step, or detach the result, or use torch.compile(backend='reprise')"
        )


def barred_from_backward(result: Tensor) -> Tensor:
    """Without any history, a result would lose its share of a later gradient in silence."""
    with torch.enable_grad():
        barred: Tensor = _EndOfStep.apply(result, torch.empty(0, device="cpu", requires_grad=True))
    return barred


class GradientOf(NamedTuple):
    """An input that is a tensor's gradient at the start of a call."""

    owner: Tensor


class NewGradientOf(NamedTuple):
    """An input that the step fills, and that then is a tensor's gradient."""

    owner: Tensor


@dataclass
class _Followed:
    owner: Tensor
    first: Tensor | None
    matters: bool = False
    """Whether the function depends on what the gradient was."""
    is_set: bool = False
    is_consumed: bool = False


@dataclass
class GradientPlan:
    """What a replay checks and does."""

    owners: list[Tensor] = field(default_factory=list)
    kinds: list[type] = field(default_factory=list)
    """The type that the gradient of each owner must have."""
    ends: list[tuple[Tensor, Any]] = field(default_factory=list)
    """A tensor, and its gradient after the call."""
    fresh: list[tuple[Tensor, int]] = field(default_factory=list)
    """A tensor, and the input that becomes its gradient."""

    def holds(self) -> bool:
        return list(map(type, map(read_gradient, self.owners))) == self.kinds

    def apply(self, inputs: Sequence[Any]) -> None:
        collections.deque(itertools.starmap(write_gradient, self.ends), 0)
        for owner, place in self.fresh:
            write_gradient(owner, inputs[place].detach())


class Gradients:
    """The gradients of one trace."""

    def __init__(self) -> None:
        self._followed: dict[int, _Followed] = {}
        self._of_first: dict[int, _Followed] = {}

    def follow(self, owner: Tensor) -> _Followed:
        if id(owner) not in self._followed:
            self._followed[id(owner)] = one = _Followed(owner, read_gradient(owner))
            if one.first is not None:
                self._of_first[id(one.first)] = one
        return self._followed[id(owner)]

    def meet(self, x: Tensor, tracer: Tracer) -> Alias | None:
        """Takes each real tensor before its first op."""
        if one := self._of_first.get(id(x)):
            one.matters = True
            fake = tracer.fakes.empty(x.shape, x.stride(), x.dtype, x.device)
            if isinstance(x, Dropped):
                return Alias(fake, None, Memory())
            return tracer.input(GradientOf(one.owner), tracer.fake_of(x))
        if isinstance(x, Dropped):
            raise rp.InvalidState(_NOT_KEPT)
        if x.requires_grad and x.is_leaf:
            self.follow(x)
        return None

    def is_first_gradient(self, x: object) -> bool:
        return id(x) in self._of_first

    def get(self, owner: Tensor) -> Tensor | None:
        if not isinstance(owner, Traced):
            one = self.follow(owner)
            one.matters = one.matters or not one.is_set
        return read_gradient(owner)

    def set(self, owner: Tensor, value: Tensor | None) -> None:
        if not isinstance(owner, Traced):
            one = self.follow(owner)
            # Autograd may have found none, and made one.
            one.matters = one.matters or (not one.is_set and read_gradient(owner) is not one.first)
            one.is_set, one.is_consumed = True, False
        write_gradient(owner, value)

    def consume(self, owner: Tensor) -> None:
        self.follow(owner).is_consumed = True

    def finish(self, tracer: Tracer, *, keeps: bool) -> tuple[GradientPlan, list[Any]]:
        """Also returns each input that is to become a gradient, with its owner."""
        plan, fresh = GradientPlan(), []
        for one in list(self._followed.values()):
            last = read_gradient(one.owner)
            if one.matters or (not one.is_set and last is not one.first):
                plan.owners.append(one.owner)
                plan.kinds.append(type(one.first))
            is_new = isinstance(last, Traced) or (
                isinstance(last, Dropped) and tracer.has_met(last) and tracer.alias(last).node
            )
            if is_new and one.is_consumed and not keeps:
                plan.ends.append((one.owner, dropped_for(one.owner, weakref.ref(one.owner))))
            elif is_new:
                fresh.append((one.owner, buffered(tracer, one.owner, last).node))
            elif last is not one.first or (one.is_set and last is None):
                plan.ends.append((one.owner, last))
        return plan, fresh

    def undo(self) -> None:
        for one in self._followed.values():
            write_gradient(one.owner, one.first)


def buffered(tracer: Tracer, owner: Tensor, gradient: Tensor) -> Alias:
    """Returns an input that holds a copy of the gradient."""
    buffer = tracer.input(NewGradientOf(owner), tracer.fakes.packed(tracer.alias(owner).fake))
    tracer.write(buffer, gradient)
    return buffer


class Buffers:
    """Memory for gradients. It serves again, at the same address, once nobody else holds it."""

    def __init__(self) -> None:
        self._buffers: dict[int, tuple[Tensor, int, Tensor]] = {}

    def clear(self) -> None:
        self._buffers.clear()

    def take(self, owner: Tensor, like: Tensor, *, replaces: bool) -> Tensor:
        """The owner's gradient does not count as a holder if the step `replaces` it unread."""
        buffer, idle_count, _ = self._buffers.get(id(owner), (None, 0, None))
        if replaces and buffer is not None and private.memory_use_count(buffer) != idle_count:
            write_gradient(owner, None)
        if (
            buffer is None
            or private.memory_use_count(buffer) != idle_count
            or (buffer.shape, buffer.stride(), buffer.dtype, buffer.device)
            != (like.shape, like.stride(), like.dtype, like.device)
        ):
            with torch.inference_mode(False):
                buffer = torch.empty_strided(
                    like.shape, like.stride(), dtype=like.dtype, device=like.device
                )
            self._buffers[id(owner)] = buffer, private.memory_use_count(buffer), owner
        return buffer
