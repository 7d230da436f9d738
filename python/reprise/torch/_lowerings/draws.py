"""Random draws, each from the key and the number that end its arguments."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

import reprise as rp
from reprise.torch import _keyed as keyed
from reprise.torch._forms import inverse
from reprise.torch._lowerings.registry import Call, Term, is_floating, lowers, require, to, wide
from reprise.torch._value_checks import zero_if_all

aten = torch.ops.aten

# A uniform float32 is a multiple of 2^-24.
_BITS = 24
# Of 62 random bits, a remainder in so wide a range is uneven by at most 2^-16.
_WIDEST_RANGE = 2**46


def _lowers_draw(*ops: Any) -> Callable[[Callable[..., rp.Tensor]], Callable[..., rp.Tensor]]:
    """Registers a lowering that takes the op's own arguments, and gives any dtype."""

    def register(lowering: Callable[..., rp.Tensor]) -> Callable[..., rp.Tensor]:
        @lowers(*(keyed.OF_OP[op] for op in ops))
        def with_key(call: Call, *args: Any) -> rp.Tensor:
            with rp.KeyedDraws(*args[-2:]):
                return to(lowering(call, *args[:-2]), call.dtype)

        return lowering

    return register


def _filled(call: Call, dtype: rp.DType, fill: Callable[..., None], *options: float) -> rp.Tensor:
    x = call.device.empty(call.shape, dtype=dtype)
    if call.form.is_packed:
        x = x.view(rp.Layout(dtype, call.shape, call.form.strides))
    fill(x, *options)
    return x


@lowers(keyed.dropout)
def _dropout(
    _: Call, x: rp.Tensor, probability: float, order: Sequence[int], key: rp.Tensor, number: int
) -> rp.Tensor:
    # Reprise numbers the elements as they lie in memory. A copy before it fuses with the dropout.
    with rp.KeyedDraws(key, number):
        dropped = rp.dropout(rp.contiguous(rp.permute(x, order)), probability)
    return rp.permute(dropped, inverse(order))


@lowers(keyed.dropout_mask)
def _dropout_mask(call: Call, _: None, *options: Any) -> rp.Tensor:
    ones = rp.broadcast_to(rp.full(call.device, [], 1), call.shape)
    return _dropout(call, ones, *options) > 0


@_lowers_draw(aten.uniform.default)
def _uniform(call: Call, _: None, low: float, high: float, generator: None = None) -> rp.Tensor:
    return _filled(call, call.dtype, rp.fill_uniform, low, high)


@_lowers_draw(aten.rand.default, aten.rand_like.default)
def _rand(call: Call, *_: Any) -> rp.Tensor:
    return _uniform(call, None, 0, 1)


@_lowers_draw(aten.normal.float_float)
def _normal(call: Call, mean: float, deviation: float, *_: Any) -> rp.Tensor:
    return _filled(call, call.dtype, rp.fill_normal, mean, deviation)


@_lowers_draw(aten.randn.default, aten.randn_like.default)
def _randn(call: Call, *_: Any) -> rp.Tensor:
    return _normal(call, 0, 1)


@_lowers_draw(aten.normal_functional.default)
def _normal_like(call: Call, _: None, mean: float, deviation: float, generator: None) -> rp.Tensor:
    return _normal(call, mean, deviation)


@_lowers_draw(aten.normal.Tensor_float, aten.normal.float_Tensor, aten.normal.Tensor_Tensor)
def _normal_of_tensors(call: Call, mean: Term, deviation: Term, _: None) -> rp.Tensor:
    require(is_floating(call.dtype), "it draws integers")
    if isinstance(deviation, rp.Tensor):
        zero = zero_if_all(deviation >= 0, "normal takes deviations of at least 0")
        return _filled(call, rp.DType.float32, rp.fill_normal) * deviation + mean + zero
    return _filled(call, rp.DType.float32, rp.fill_normal, 0, deviation) + mean


@_lowers_draw(aten.bernoulli.p)
def _bernoulli(call: Call, _: None, probability: float, generator: None) -> rp.Tensor:
    dtype = call.dtype if is_floating(call.dtype) else rp.DType.bfloat16
    return _filled(call, dtype, rp.fill_bernoulli, probability)


@_lowers_draw(aten.bernoulli.default)
def _bernoulli_of_each(call: Call, probabilities: rp.Tensor, _: None) -> rp.Tensor:
    require(is_floating(probabilities.dtype), "its probabilities are integers")
    are_valid = (probabilities >= 0) & (probabilities <= 1)
    zero = zero_if_all(are_valid, "bernoulli takes probabilities in [0, 1]")
    return (_filled(call, rp.DType.float32, rp.fill_uniform) < wide(probabilities)) + zero


@_lowers_draw(aten.bernoulli.Tensor)
def _bernoulli_like(call: Call, _: None, probabilities: rp.Tensor, generator: None) -> rp.Tensor:
    return _bernoulli_of_each(call, probabilities, None)


@_lowers_draw(aten.exponential.default)
def _exponential(call: Call, _: None, rate: float, generator: None) -> rp.Tensor:
    require(rate > 0 and is_floating(call.dtype), "PyTorch judges its rate and its dtype")
    # No result is zero, as Gumbel noise takes the logarithm of each.
    uniform = rp.maximum(_filled(call, rp.DType.float32, rp.fill_uniform), 2.0 ** -(_BITS + 1))
    least = torch.finfo(call.form.dtype).tiny if call.dtype == rp.DType.float16 else 0
    return rp.maximum(rp.log1p(-uniform) / -rate, least * 2**-10)


def _integers(call: Call, low: int, high: int) -> rp.Tensor:
    dtype = call.form.dtype
    if dtype.is_floating_point:
        largest = int(2 / torch.finfo(dtype).eps)
        smallest = -largest
    else:
        bounds = None if dtype == torch.bool else torch.iinfo(dtype)
        smallest, largest = (bounds.min, bounds.max) if bounds else (0, 1)
    require(smallest <= low < high <= largest + 1, "its dtype does not hold its range")
    require(max(high - low, abs(low)) <= _WIDEST_RANGE, "its range is too wide")
    uniform = call.device.empty([3, call.form.element_count], dtype=rp.DType.float32)
    rp.fill_uniform(uniform)
    bits = rp.cast(uniform[0] * 2.0 ** (62 - 2 * _BITS), rp.DType.int64)
    for row in (1, 2):
        bits = bits * 2**_BITS + rp.cast(uniform[row] * 2.0**_BITS, rp.DType.int64)
    return rp.reshape(bits % (high - low) + low, call.shape)


@_lowers_draw(aten.randint.low)
def _randint(call: Call, low: int, high: int, *_: Any) -> rp.Tensor:
    return _integers(call, low, high)


@_lowers_draw(aten.randint.default)
def _randint_below(call: Call, high: int, *_: Any) -> rp.Tensor:
    return _integers(call, 0, high)


@_lowers_draw(aten.randint_like.low_dtype)
def _randint_like(call: Call, _: None, low: int, high: int, *options: Any) -> rp.Tensor:
    return _integers(call, low, high)


@_lowers_draw(aten.randint_like.default)
def _randint_like_below(call: Call, _: None, high: int, *options: Any) -> rp.Tensor:
    return _integers(call, 0, high)
