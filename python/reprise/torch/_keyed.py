"""The ops that stand for random ones in a graph. Each is a pure function of a key and a number.

So a backward graph, or a checkpoint, has the same draw by taking the same two. They come last among
the arguments.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor, fx

import reprise as rp
from reprise.torch._private import schema_of

aten = torch.ops.aten

KEY_SHAPE = (2,)


def draw_key(device: torch.device) -> Tensor:
    """All that one run of a graph takes from PyTorch's generator."""
    return torch.randint(2**63 - 1, KEY_SHAPE, device=device)


def draw_key_into(key: Tensor) -> None:
    key.random_(2**63 - 1)


# Even if nothing uses the key, the generator moves on.
fx.node.has_side_effect(draw_key)


def _only_in_reprise(name: str) -> NoReturn:
    raise rp.InternalError(
        f"Reprise refused {name}, and PyTorch cannot draw the same mask: compile with "
        'options={"fallback_random": True}'
    )


def dropout(x: Tensor, probability: float, order: Sequence[int], *draw: Any) -> Tensor:
    """Its own gradient. Elements are numbered as if the axes lay in `order`, outermost first."""
    _only_in_reprise("dropout")


def dropout_mask(like: Tensor, probability: float, order: Sequence[int], *draw: Any) -> Tensor:
    """Whether `dropout` keeps each element."""
    _only_in_reprise("dropout")


def attention(*args: Any) -> Tensor:
    """Attention with dropout. Its lowering names the arguments."""
    _only_in_reprise("attention")


def attention_backward(gradient: Tensor, wanted: Sequence[bool], *args: Any) -> list[Tensor]:
    _only_in_reprise("attention")


def _keyed(op: Any) -> Callable[..., Tensor]:
    names = [argument.name for argument in schema_of(op).arguments]

    def in_pytorch(*args: Any) -> Tensor:
        """For arguments that Reprise refuses. Mostly PyTorch then raises an error of its own."""
        *given, key, number = args
        generator = torch.Generator(key.device).manual_seed(key[0].item() ^ number)
        gpus = [key.device] if key.is_cuda else []
        with torch.random.fork_rng(gpus):
            if gpus:
                torch.cuda.set_rng_state(generator.get_state(), key.device)
            else:
                torch.set_rng_state(generator.get_state())
            result: Tensor = op(**dict(zip(names, given, strict=True)))
        return result

    in_pytorch.__name__ = in_pytorch.__qualname__ = op.overloadpacket.__name__
    return in_pytorch


# Each takes all arguments of its op by position, and then the key and the number.
OF_OP: dict[Any, Callable[..., Tensor]] = {
    op: _keyed(op)
    for op in (
        *(aten.rand.default, aten.rand_like.default, aten.uniform.default),
        *(aten.randn.default, aten.randn_like.default, aten.normal_functional.default),
        *(aten.normal.float_float, aten.normal.Tensor_float),
        *(aten.normal.float_Tensor, aten.normal.Tensor_Tensor),
        *(aten.bernoulli.p, aten.bernoulli.default, aten.bernoulli.Tensor),
        *(aten.randint.default, aten.randint.low),
        *(aten.randint_like.default, aten.randint_like.low_dtype),
        aten.exponential.default,
    )
}

KEYED = frozenset({dropout, dropout_mask, attention, attention_backward, *OF_OP.values()})
