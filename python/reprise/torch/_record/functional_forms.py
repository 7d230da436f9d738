"""For an ATen op that writes or that takes lists, the plain ops that give the same values."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from reprise.torch._private import schema_of
from reprise.torch._private_tracing import FOR_EACH

aten = torch.ops.aten


@functools.cache
def written_arguments(op: Any) -> list[str]:
    return [argument.name for argument in schema_of(op).arguments if argument.is_write]


def _parameters(op: Any, left_out: list[str]) -> list[tuple[str, bool]]:
    arguments = schema_of(op).arguments
    return [(str(x.type), x.kwarg_only) for x in arguments if x.name not in left_out]


@functools.cache
def functional_form(op: Any) -> Any:
    """Returns the op that returns what this one writes to its first or its `out` arguments."""
    arguments, written = schema_of(op).arguments, written_arguments(op)
    outs = [argument.name for argument in arguments if argument.is_out]
    name = op.overloadpacket.__name__
    if op.namespace != "aten" or (written != outs and written != [arguments[0].name]):
        return None
    for other in (name,) if outs else (name[:-1], f"{name[:-1]}_functional"):
        packet = getattr(aten, other, None)
        for overload in packet.overloads() if packet else ():
            form = getattr(packet, overload)
            is_pure = not written_arguments(form) and len(schema_of(form).returns) == len(written)
            wanted, offered = _parameters(op, outs), _parameters(form, [])
            # A factory's form for `out` lacks the keywords for the dtype and the device.
            is_alike = offered[: len(wanted)] == wanted and all(
                x[1] for x in offered[len(wanted) :]
            )
            if is_pure and is_alike and (len(offered) == len(wanted) or not outs):
                return form
    return None


def for_each(op: Any) -> Callable[..., Any]:
    """Returns a function that calls the op for single tensors in turn."""
    name = op.overloadpacket.__name__.removeprefix(FOR_EACH)
    plain = name.removesuffix("_")
    other = {"norm": "linalg_vector_norm", "maximum": "clamp_min", "minimum": "clamp_max"}
    single = getattr(aten, name.replace(plain, other.get(plain, plain)))

    def call(*args: Any, **kwargs: Any) -> list[Tensor] | None:
        count = next(len(x) for x in args if isinstance(x, list | tuple))
        results = []
        for index in range(count):
            own = [x[index] if isinstance(x, list | tuple) else x for x in args]
            if plain in ("addcmul", "addcdiv") and len(own) > 3:
                factor = own.pop()
                kwargs["value"] = factor[index].item() if isinstance(factor, Tensor) else factor
            results.append(single(*own, **kwargs))
        return results if name == plain else None

    return call
