"""Arithmetic, comparisons, casts and activations."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

import reprise as rp
from reprise.torch import _twins as twins
from reprise.torch._forms import DTYPES
from reprise.torch._lowerings.registry import (
    Call,
    Term,
    gradients_of,
    is_floating,
    lowers,
    require,
    to,
    wide,
)
from reprise.torch._private import PrivateOps
from reprise.torch._value_checks import zero_if_all

aten = torch.ops.aten

# A power of integers is a product of at most so many.
_MOST_FACTORS = 8

_TORCH_DTYPES = {ours: theirs for theirs, ours in DTYPES.items()}


def _alike(function: Callable[..., rp.Tensor], *targets: Any) -> None:
    lowers(*targets)(lambda _, *operands: function(*operands))


for _name in (
    *("abs", "ceil", "cos", "erf", "exp", "expm1", "floor", "log", "log1p", "round", "rsqrt"),
    *("sin", "sqrt", "relu", "sigmoid", "silu", "tanh", "leaky_relu", "logical_not"),
):
    _alike(getattr(rp, _name), getattr(aten, _name).default)
_alike(operator.neg, aten.neg.default)
_alike(operator.mul, aten.mul.Tensor, aten.mul.Scalar)
_alike(operator.truediv, aten.div.Tensor, aten.div.Scalar)
_alike(rp.where, aten.where.self)
_alike(lambda x: 1 / x, aten.reciprocal.default)
_alike(lambda x: rp.not_equal(x, x), aten.isnan.default)
_alike(lambda x: rp.equal(x, math.inf), aten.isposinf.default)
_alike(lambda x: rp.equal(x, -math.inf), aten.isneginf.default)
_alike(rp.tril, aten.tril.default)
_alike(rp.triu, aten.triu.default)


def _on_common_dtype(function: Callable[..., rp.Tensor]) -> Callable[..., rp.Tensor]:
    return lambda _, a, b: function(*_in_common_dtype(a, b))


def _in_common_dtype(a: Term, b: Term) -> tuple[Term, Term]:
    """PyTorch rounds or wraps both operands to one dtype first, where Reprise keeps a wider one."""
    stand_ins: list[Any] = [
        torch.empty(x.shape, dtype=_TORCH_DTYPES[x.dtype], device="meta")
        if isinstance(x, rp.Tensor)
        else x
        for x in (a, b)
    ]
    common = torch.result_type(*stand_ins)
    require(common in DTYPES, f"Reprise has no {common}")
    return _term_in(a, common), _term_in(b, common)


def _term_in(x: Term, dtype: torch.dtype) -> Term:
    if isinstance(x, rp.Tensor):
        return to(x, DTYPES[dtype])
    exact = torch.tensor(x, dtype=torch.float64 if isinstance(x, float) else None, device="cpu")
    number: float = exact.to(dtype).item()
    return number


for _op, _function in {
    aten.eq: rp.equal,
    aten.ne: rp.not_equal,
    aten.lt: rp.less,
    aten.le: rp.less_equal,
    aten.gt: rp.greater,
    aten.ge: rp.greater_equal,
}.items():
    lowers(_op.Tensor, _op.Scalar)(_on_common_dtype(_function))
for _name in ("maximum", "minimum", "logical_and", "logical_or"):
    lowers(getattr(aten, _name).default)(_on_common_dtype(getattr(rp, _name)))


def _of_booleans(function: Callable[..., rp.Tensor]) -> Callable[..., rp.Tensor]:
    def logic(call: Call, *operands: rp.Tensor) -> rp.Tensor:
        require(call.dtype == rp.DType.boolean, "Reprise has no ops on the bits of integers")
        return function(*operands)

    return logic


lowers(aten.bitwise_and.Tensor)(_of_booleans(rp.logical_and))
lowers(aten.bitwise_or.Tensor)(_of_booleans(rp.logical_or))
lowers(aten.bitwise_xor.Tensor)(_of_booleans(rp.not_equal))
lowers(aten.bitwise_not.default)(_of_booleans(rp.logical_not))


@lowers(aten.sign.default, aten.sgn.default)
def _sign(_: Call, x: rp.Tensor) -> rp.Tensor:
    return rp.where(rp.equal(x, x), rp.sign(x), 0)


def _addend(call: Call, x: Term) -> Any:
    """PyTorch rounds both to the result's dtype. Only a GPU keeps a number in float32."""
    keeps_numbers = call.form.device.type == "cuda" or not is_floating(call.dtype)
    return x if keeps_numbers and not isinstance(x, rp.Tensor) else _term_in(x, call.form.dtype)


def _times(call: Call, x: Term, alpha: float) -> Term:
    x, alpha = _addend(call, x), _addend(call, alpha)
    if alpha == 1:
        return x
    return (wide(x) if isinstance(x, rp.Tensor) else x) * alpha


@lowers(aten.add.Tensor, aten.add.Scalar)
def _add(call: Call, a: Any, b: Term, alpha: float) -> rp.Tensor:
    return to(_addend(call, a) + _times(call, b, alpha), call.dtype)


@lowers(aten.sub.Tensor, aten.sub.Scalar)
def _subtract(call: Call, a: Any, b: Term, alpha: float) -> rp.Tensor:
    return to(_addend(call, a) - _times(call, b, alpha), call.dtype)


@lowers(aten.rsub.Tensor, aten.rsub.Scalar)
def _subtract_from(call: Call, a: rp.Tensor, b: Term, alpha: float) -> rp.Tensor:
    return _subtract(call, b, a, alpha)


def _checked_divisor(call: Call, divisor: Term) -> Term:
    """On the CPU, PyTorch refuses to divide integers by zero. On a GPU it does not look."""
    if is_floating(call.dtype):
        return divisor
    if not isinstance(divisor, rp.Tensor):
        require(isinstance(divisor, int) and divisor != 0, "it divides integers by zero")
        return divisor
    divisor = to(divisor, call.dtype)
    if call.form.device.type == "cuda" or 0 in call.shape:
        return divisor
    zero = zero_if_all(rp.not_equal(divisor, 0), "a divisor of integers is not zero")
    return divisor + rp.cast(zero, call.dtype)


@lowers(aten.trunc.default)
def _toward_zero(_: Call, x: rp.Tensor) -> rp.Tensor:
    return rp.where(x < 0, rp.ceil(x), rp.floor(x)) if is_floating(x.dtype) else x


@lowers(aten.div.Tensor_mode, aten.div.Scalar_mode, aten.floor_divide.default)
def _divide(call: Call, a: Any, b: Term, mode: str | None = "floor") -> rp.Tensor:
    b = _checked_divisor(call, b)
    if mode is None:
        return to(a / b, call.dtype)
    if not is_floating(call.dtype):
        a = _term_in(a, call.form.dtype)
    elif mode == "trunc":
        # The quotient by a number is truncated before it is rounded to 16 bits.
        is_by_number = isinstance(a, rp.Tensor) and not isinstance(b, rp.Tensor)
        return to(_toward_zero(call, (wide(a) if is_by_number else a) / b), call.dtype)
    below = rp.floor_divide(a, b)
    return below if mode == "floor" else rp.where((below < 0) & (below * b != a), below + 1, below)


@lowers(aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor)
def _remainder(call: Call, a: Term, b: Term) -> rp.Tensor:
    return rp.remainder(*_in_common_dtype(a, _checked_divisor(call, b)))


@lowers(aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor, aten.pow.Scalar)
def _power(call: Call, base: Term, exponent: Term) -> rp.Tensor:
    if not is_floating(call.dtype):
        is_small = type(exponent) is int and 1 <= exponent <= _MOST_FACTORS
        require(is_small and call.dtype != rp.DType.boolean, "it is a power of integers")
        factors: list[Any] = [base] * int(exponent)
        return to(math.prod(factors[1:], start=factors[0]), call.dtype)
    # ATen has the same shortcuts, whose roots differ from a power's at minus infinity.
    if isinstance(base, rp.Tensor) and isinstance(exponent, float | int):
        x = to(base, rp.DType.float32)
        if exponent in (1, 2, 3):
            return to(math.prod([x] * (int(exponent) - 1), start=x), call.dtype)
        if exponent in (0.5, -0.5):
            return to(rp.sqrt(x) if exponent > 0 else rp.rsqrt(x), call.dtype)
        require(abs(exponent) <= 2**24, "float32 does not tell whether the exponent is odd")
    return rp.pow(*_in_common_dtype(base, exponent))


@lowers(aten.clamp.default, aten.clamp.Tensor, aten.clamp_min.default, aten.clamp_min.Tensor)
def _clamp(call: Call, x: rp.Tensor, low: Term | None, high: Term | None = None) -> rp.Tensor:
    return rp.clamp(x, *(to(b, call.dtype) if isinstance(b, rp.Tensor) else b for b in (low, high)))


@lowers(aten.clamp_max.default, aten.clamp_max.Tensor)
def _clamp_above(call: Call, x: rp.Tensor, high: Term) -> rp.Tensor:
    return _clamp(call, x, None, high)


@lowers(aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def _masked_fill(call: Call, x: rp.Tensor, mask: rp.Tensor, value: Term) -> rp.Tensor:
    if isinstance(value, rp.Tensor):
        # PyTorch reads the value on the host, and refuses one that the dtype cannot hold.
        require(call.dtype in (value.dtype, rp.DType.float32), "its value may overflow")
        value = to(value, call.dtype)
    return rp.where(mask, value, x)


def _converted(x: rp.Tensor, dtype: rp.DType) -> rp.Tensor:
    is_byte = dtype == rp.DType.uint8
    require(not (is_byte and is_floating(x.dtype)), "Reprise clamps to a byte where PyTorch wraps")
    return to(x, dtype)


@lowers(PrivateOps.to_copy)
def _cast(call: Call, x: rp.Tensor, *options: Any) -> rp.Tensor:
    return _converted(x, call.dtype)


@lowers(aten.copy.default, aten.fill.Tensor)
def _copy(call: Call, _: None, source: rp.Tensor, *options: Any) -> rp.Tensor:
    require(isinstance(source, rp.Tensor), "it copies a number")
    return rp.broadcast_to(_converted(source, call.dtype), call.shape)


@lowers(aten.copy_.default)
def _copy_into(call: Call, target: rp.Tensor, source: rp.Tensor, _: bool) -> rp.Tensor:
    rp.assign(target, _converted(source, call.dtype))
    return target


@lowers(aten.silu_backward.default)
def _silu_backward(_: Call, gradient: rp.Tensor, x: rp.Tensor) -> Any:
    return gradients_of(rp.silu, [x], [True], gradient)[0]


@lowers(aten.gelu.default)
def _gelu(_: Call, x: rp.Tensor, approximate: str) -> rp.Tensor:
    return rp.gelu_tanh(x) if approximate == "tanh" else rp.gelu(x)


@lowers(aten.gelu_backward.default)
def _gelu_backward(call: Call, gradient: rp.Tensor, x: rp.Tensor, approximate: str) -> Any:
    return gradients_of(lambda y: _gelu(call, y, approximate), [x], [True], gradient)[0]


@lowers(aten.threshold_backward.default)
def _threshold_backward(call: Call, gradient: rp.Tensor, x: rp.Tensor, threshold: float) -> Any:
    # One of PyTorch's devices rounds the threshold to a narrow dtype, and the other does not.
    is_exact = _term_in(threshold, call.form.dtype) == _term_in(threshold, torch.float32)
    require(is_exact, "its dtype does not hold the threshold")
    return rp.where(rp.less_equal(x, threshold), 0, gradient)


@lowers(aten.hardtanh_backward.default)
def _hardtanh_backward(_: Call, gradient: rp.Tensor, x: rp.Tensor, low: float, high: float) -> Any:
    # ATen compares in float32, so a value that was clamped to a rounded bound may lie inside.
    return rp.where((wide(x) <= low) | (wide(x) >= high), 0, gradient)


@lowers(aten.native_dropout_backward.default)
def _scale_kept(call: Call, x: rp.Tensor, keep: rp.Tensor, scale: float) -> rp.Tensor:
    return to(wide(x) * keep * scale, call.dtype)


@lowers(twins.dropout)
def _dropout(call: Call, x: rp.Tensor, keep: rp.Tensor, probability: float) -> rp.Tensor:
    return _scale_kept(call, x, keep, twins.scale_of_kept(probability))
