"""Each lowering gives eager PyTorch's values and gradients, and leaves to it what it cannot do."""

import functools
import math
from collections.abc import Callable
from typing import Any

import pytest
import torch
from against_eager import check_function, compiled, fallback_ops, random
from torch import Tensor
from torch.nn import functional as fn

from reprise.torch import Coverage
from reprise.torch._lowerings import LOWERINGS

aten = torch.ops.aten

Shape = tuple[int, ...]

# A function of random float32 tensors, and their shapes.
CASES: dict[str, tuple[Callable[..., Any], tuple[Shape, ...]]] = {}


def case(*shapes: Shape) -> Callable[[Callable[..., Any]], None]:
    return lambda function: CASES.update({function.__name__: (function, shapes)})


def indices(x: Tensor, count: int) -> Tensor:
    """Integers below `count`, which depend on the data."""
    return (x.detach().abs() * 100).long() % count


@case((3, 5), (5,), ())
def arithmetic(a: Tensor, b: Tensor, c: Tensor) -> Any:
    size = b.abs() + 0.5
    return (
        *(a + b, a - c, 2 - a, a * b, a / size, -a, a.add(b, alpha=3), a.sub(2, alpha=0.5)),
        *(a**2, a**3, size**0.5, size**-0.5, size**1.5, size**a, 2**a, size.reciprocal()),
        *(a.maximum(b), a.minimum(b), a.clamp(-0.5, 0.5), a.clamp_min(0), a.clamp_max(0.1)),
        *(a.clamp(b, b + 1), a % 0.7, a.detach() // size.detach(), a.lerp(b, 0.3)),
        *(a.addcmul(a, b), a.tril(1), a.triu(), a.trunc()),
        a.detach().div(0.3, rounding_mode="trunc"),
    )


@case((3, 5))
def functions(x: Tensor) -> Any:
    size = x.abs() + 0.5
    return (
        *(x.exp(), x.expm1(), x.sin(), x.cos(), x.erf(), x.ceil(), x.floor(), x.round(), x.sign()),
        *(size.log(), size.log1p(), size.sqrt(), size.rsqrt()),
    )


@case((3, 6))
def activations(x: Tensor) -> Any:
    x = x * 3
    return (
        *(x.relu(), x.sigmoid(), x.tanh(), fn.silu(x), fn.gelu(x), fn.gelu(x, approximate="tanh")),
        *(fn.leaky_relu(x, 0.2), fn.relu6(x), fn.hardswish(x), fn.hardsigmoid(x), fn.elu(x)),
        *(fn.softplus(x), fn.mish(x), fn.glu(x), fn.logsigmoid(x), fn.prelu(x, x[0, :1])),
    )


@case((3, 5), (5,))
def logic(a: Tensor, b: Tensor) -> Any:
    p, q = a > b, a <= 0.1
    return (
        *(a == b, a != 0, a < b, a >= b, p & q, p | q, p ^ q, ~p, p + q, p * q, p.logical_not()),
        *(a.logical_and(p), p.logical_or(q), p.any(), p.all(1), q.any(0, keepdim=True)),
        *(a.where(p, b), a.masked_fill(p, -math.inf), a.masked_fill(q, b[0].detach())),
    )


@case((3, 5))
def integers(x: Tensor) -> Any:
    n = (x * 10).long()
    return (
        *(n + 2, n * 2.5, n / 3, n // 3, n % -4, n.int() - n, n.sum(), n.cumsum(1), n.abs()),
        *(n // (n[0].abs() + 1), n % (-1 - n.abs()), n.div(-3, rounding_mode="trunc"), n**2),
        *(n.to(torch.uint8), n.bool(), n.float().sqrt(), (n > 0).sum(0), n > 0.5, n.amax(0)),
        *(
            n.clamp(-3, 3),
            n.sum(1, dtype=torch.float32),
            n.int() * n[0, 0],
            (n.repeat(1, 7) > 0).sum(1),
        ),
    )


@case((3, 5))
def narrow_integers_beside_wide_ones(x: Tensor) -> Any:
    small = (x * 100).long().to(torch.uint8)
    large = small[0, 0].long() + 256
    return (
        *(small > -1, small == large, small.int() < 2**40, small.maximum(large)),
        *(small.clamp(large), small.logical_and(large * 256), x.add(small, alpha=3)),
    )


@case((3, 5))
def special_values(x: Tensor) -> Any:
    odd = x.new_tensor([math.nan, math.inf, -math.inf, 0.0, -1.0]) + 0 * x.detach()
    lowest = odd[:, 2:3].expand(3, 4)
    return (
        *(odd.relu(), odd.sign(), odd.isnan(), odd.isinf(), odd.nan_to_num(0, 9, -9), odd.bool()),
        *(odd.clamp(-1, 1), odd.maximum(-odd), odd.amax(1), odd.argmax(1), odd.argmin(1)),
        *(odd**0.5, odd**0, odd.sigmoid(), odd.tanh(), odd % 2, odd[:, 2:].softmax(1)),
        *(aten._safe_softmax(lowest, 1), lowest.logsumexp(1)),
        torch.addmm(odd[:, :3], x.detach(), x.detach().T, beta=0),
    )


@case((3, 5))
def narrow_dtypes(x: Tensor) -> Any:
    half, brain = x.half(), x.bfloat16()
    tenth = brain.detach() * 0 + 0.1
    return half.float(), (half + brain), brain * x, tenth == 0.1, tenth > 0.1, brain.detach() * 3


@case((3, 5))
def factories(x: Tensor) -> Any:
    on: Any = {"device": x.device}
    return (
        *(torch.zeros(2, 3, **on), torch.ones(2, **on), torch.full((2,), 7, **on)),
        *(torch.zeros_like(x.T), torch.ones_like(x), torch.full_like(x, -math.inf)),
        *(x.new_zeros(2), x.new_ones(3, dtype=torch.bool), x.new_full((2,), 0.5)),
        *(torch.arange(5, **on), torch.arange(2, 9, **on), torch.arange(1, 0, -0.25, **on)),
        *(x.clone().fill_(2), x.clone().fill_(x[0, 0]), x.clone().zero_(), x.clone().copy_(x[0])),
        *(
            torch.eye(2, **on),
            torch.eye(2, 3, **on),
            torch.empty(2, **on).masked_fill(x[0, :2] < 9, 1),
        ),
        *(y.masked_fill(x < 9, 1) for y in (torch.empty_like(x), x.new_empty(3, 5))),
        x.new_empty_strided((3, 5), (1, 3)).masked_fill(x < 9, 1),
        torch.empty_strided((3, 5), (1, 3), **on).masked_fill(x < 9, 1),
    )


@case((2, 3, 4))
def views(x: Tensor) -> Any:
    y = x * 2
    seen = (
        *(y.view(6, 4), y.transpose(0, 2).reshape(-1), y.permute(1, 2, 0), y[0].t(), y[:, -1]),
        *(y[:, 1:], y[..., -3:9], y[:, 5:], y[None].squeeze(0), y[:1].squeeze(), y.detach()),
        *(y[:, :1].expand(2, 5, 4), *y.split(3, 2), *y.split([1, 2], 1), *y.unbind(1)),
        *(y.detach()[..., ::2], y.as_strided((4, 6), (1, 4)), y.mT.contiguous()),
    )
    return [view + 1 for view in seen]


@case((2, 3, 4), (2, 3, 4))
def joins(a: Tensor, b: Tensor) -> Any:
    written = a.clone()
    written[:, 1:2] = b[:, :1]
    written[0] += b[1]
    return (
        *(torch.cat([a, b], -1), torch.cat([a.new_zeros(0), a], -2), torch.stack([a, b], 1)),
        *(fn.pad(a, (1, 2, -1, 1), value=3), a.repeat(2, 1, 2, 3), a.roll((1, -1), (1, 2))),
        *(written, fn.pixel_shuffle(a.view(1, 4, 2, 3), 2)),
    )


@case((3, 4, 5))
def reductions(x: Tensor) -> Any:
    y = x.detach()
    return (
        *(x.sum(), x.sum((0, -1), keepdim=True), x.mean(), x.mean(1), x.var(1), x.std((0, 2))),
        *(*torch.var_mean(x, 2, correction=0), x.amax(1), x.amin((0, 1)), x.max(), x.min()),
        *(*y.max(1), *y.min(-1, keepdim=True), y.argmax(), y.argmin(1), y.cumsum(1)),
        *(x.softmax(1), x.log_softmax(-1), x.logsumexp(0), x.norm(dim=1), fn.normalize(x)),
    )


@case((6, 4), (2, 3))
def reads_at_indices(table: Tensor, x: Tensor) -> Any:
    rows, image = indices(x, 6), table.view(1, 2, 3, 4)
    return (
        *(fn.embedding(rows, table), fn.embedding(rows % 2, table, padding_idx=1)),
        *(table.gather(0, rows), table.index_select(1, rows[0] % 4), table[rows - 6]),
        *(table[:, rows % 4 - 2], image[:, rows[:, :1] % 2, rows[0] % 3 - 3]),
        *(fn.interpolate(image, scale_factor=2), fn.interpolate(image, (5, 7), mode="bilinear")),
    )


@case((3, 4, 5, 6), (2, 3))
def reads_of_integers_and_of_axes_apart(x: Tensor, y: Tensor) -> Any:
    at, n = indices(y, 3), indices(x, 50)
    last = x.contiguous(memory_format=torch.channels_last)
    return (
        *(
            n[at],
            n.int()[:, at - 3],
            (x > 0)[at, at],
            n[0, 0].gather(1, at),
            n.index_select(2, at[0]),
        ),
        *(
            x[at, :, at[0] - 2],
            x[:, at, :, at[:, :1]],
            last[:, :, at, at],
            last[:, at],
            last[at, :, at],
        ),
        fn.embedding(at, n[0, 0]),
    )


@case((4, 5, 6), (3, 5, 6), (3,))
def writes_at_indices(x: Tensor, y: Tensor, keys: Tensor) -> Any:
    distinct, repeated, n = keys.argsort(), indices(keys, 2), indices(x, 9)
    each, is_chosen = y.argsort(0), x[..., 0] > 0
    apart, masked = x.clone(), x.clone()
    apart[distinct, :, repeated - 2] = y[:, :, 0]
    masked[is_chosen] = 3.0
    masked[:, x[0] > 1] = -1.0
    return (
        *(x.scatter(0, each, y), x.scatter(0, each[:2, :3], 2.5), x.scatter_add(0, each % 2, y)),
        *(x.index_add(0, repeated, y, alpha=2), x.index_copy(0, distinct, y), apart, masked),
        *(x.index_fill(1, repeated - 1, 7), x.index_put((repeated,), y[0], accumulate=True)),
        *(
            x.mT.index_put((distinct,), y.mT),
            n.scatter(0, each, each),
            (x > 0).scatter(0, each, True),
        ),
        n.index_put((repeated, repeated), n[0, 0], accumulate=True),
        *(
            x.masked_scatter(is_chosen[..., None], x * 2),
            x.masked_scatter(x > 0, y.repeat(2, 1, 1)),
        ),
    )


@case((2, 3, 5, 6))
def rearrangements(x: Tensor) -> Any:
    last = x.contiguous(memory_format=torch.channels_last)
    written = x.clone()
    written[:, :, 1::2] = x[:, :, :2]
    written.diagonal(1, 2, 3).mul_(2)
    columns = fn.unfold(x, (2, 3), dilation=(2, 1), padding=(1, 0), stride=(1, 2))
    return (
        *(x.flip(-1), last.flip(0, 2, 3), x[..., 1::3] * 2, x[:, ::5] * 2, written, columns),
        *(fn.pad(last, (1, 2, 3, 0), mode) for mode in ("reflect", "replicate", "circular")),
        *(fn.pad(x[0], (2, 1), mode) for mode in ("reflect", "replicate")),
        *(fn.pad(x, (2, 1, 0, 1, 1, 1), mode) for mode in ("reflect", "replicate")),
        *(x.unfold(2, 3, 2) * 2, last.unfold(-1, 2, 1) * 2, x.diagonal(-1, 3, 1) * 2),
        fn.fold(columns, (5, 6), (2, 3), dilation=(2, 1), padding=(1, 0), stride=(1, 2)),
    )


@case((2, 3, 5, 6))
def resizing(x: Tensor) -> Any:
    return (
        *(fn.interpolate(x, (7, 4)), fn.interpolate(x, scale_factor=(3, 2), mode="bilinear")),
        *(
            fn.interpolate(x, (3, 9), mode=mode, align_corners=True)
            for mode in ("bilinear", "bicubic")
        ),
        *(fn.interpolate(x, scale_factor=0.7, mode=mode) for mode in ("nearest", "bilinear")),
        *(fn.interpolate(x[0], 9, mode=mode) for mode in ("nearest", "linear")),
    )


@case((3, 7))
def ranks(x: Tensor) -> Any:
    odd = x.new_tensor([0.0, math.nan, math.inf, -0.0, -math.inf, 1.0, math.nan])
    ties = indices(x, 3)
    return (
        *(*x.sort(), *x.sort(0, descending=True), *x.topk(3), *x.topk(2, 0, largest=False)),
        *(*x.max(1), x.cumsum(1), *ties.sort(stable=True), *ties.byte().sort(stable=True)),
        *(*odd.sort(stable=True), *ties.sort(stable=True, descending=True)),
    )


@case((7, 4), (2, 4, 3, 3), (4,))
def losses(x: Tensor, image: Tensor, weights: Tensor) -> Any:
    labels, weights = indices(x[:, 0], 4), weights.detach().abs()
    scores = x.log_softmax(1)
    return (
        *(fn.cross_entropy(x, labels, reduction=r) for r in ("mean", "sum", "none")),
        *(fn.nll_loss(x, labels, weights, ignore_index=1, reduction=r) for r in ("mean", "none")),
        *(fn.cross_entropy(x, labels, ignore_index=2), fn.cross_entropy(x, labels * 0 - 100)),
        *(fn.cross_entropy(x, labels, label_smoothing=0.1), fn.nll_loss(scores, labels), scores),
        fn.nll_loss(x, labels.where(labels != 1, -100), weights),
        *(loss(image, indices(image[:, 0], 4)) for loss in (fn.cross_entropy, fn.nll_loss)),
        *(fn.mse_loss(x, x * x), fn.l1_loss(x, x * x), fn.smooth_l1_loss(x, x * x)),
        fn.binary_cross_entropy(x.sigmoid(), x.detach().cos().square(), weights),
        *(
            fn.binary_cross_entropy(x.sigmoid(), (x > 0).float(), reduction=r)
            for r in ("sum", "none")
        ),
        fn.binary_cross_entropy_with_logits(x, x.detach().sigmoid().round()),
    )


@case((3, 4), (4, 5), (5,), (2, 3, 4))
def products(a: Tensor, b: Tensor, bias: Tensor, batch: Tensor) -> Any:
    return (
        *(a @ b, fn.linear(batch, b.T, bias), batch @ batch.mT, b @ bias, bias @ bias),
        *(torch.addmm(bias, a, b, beta=2, alpha=3), torch.addmv(a[0], b, bias)),
        torch.baddbmm(a[:, :3], batch, batch.mT, alpha=0.5),
    )


@case((2, 4, 7, 6), (4, 4, 3, 3), (4,))
def convolutions(x: Tensor, weight: Tensor, bias: Tensor) -> Any:
    return (
        fn.conv2d(x, weight, bias, stride=2, padding=1),
        fn.conv2d(x, weight[:, :2], padding=(2, 1), dilation=2, groups=2),
        fn.conv2d(x.detach().contiguous(memory_format=torch.channels_last), weight),
        fn.conv_transpose2d(x, weight, bias, stride=2, padding=1, output_padding=1),
        fn.conv1d(x[:, :, 0], weight[:, :, 0], bias, stride=2),
        fn.conv_transpose1d(x[:, :, 0], weight[:, :, 0], stride=2),
        fn.conv3d(x[:, None], weight[:, None, :2], bias, stride=(2, 3, 3)),
    )


@case((2, 3, 7, 6))
def pooling(x: Tensor) -> Any:
    last = x.contiguous(memory_format=torch.channels_last)
    return (
        *(fn.max_pool2d(x.relu(), 3, 2, 1), fn.max_pool2d(x, 2, ceil_mode=True)),
        *(fn.avg_pool2d(x, 3, 2, 1, ceil_mode=True), fn.avg_pool2d(x, (2, 3))),
        fn.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        *(fn.adaptive_avg_pool2d(x, (3, 4)), fn.adaptive_avg_pool2d(last, 1).flatten(1)),
        fn.adaptive_max_pool2d(x.detach(), 3),
    )


@case((3, 4, 5), (5,), (4,))
def norms(x: Tensor, row: Tensor, channels: Tensor) -> Any:
    mean, variance = channels.detach() * 1, channels.detach().exp()
    return (
        *(fn.layer_norm(x, (5,), row, -row), fn.layer_norm(x, (4, 5), eps=0.1)),
        *(fn.rms_norm(x, (5,), row), fn.group_norm(x, 2, channels, -channels), fn.instance_norm(x)),
        *(torch._weight_norm(x, row[None, None], 2), torch._weight_norm(x, x[:, :1, :1] * 2)),
        fn.batch_norm(x, None, None, channels, -channels, training=True),
        fn.batch_norm(x, mean.clone(), variance.clone(), channels, -channels, eps=0.1),
        *(fn.batch_norm(x, mean, variance, training=True, momentum=0.3), mean, variance),
    )


@case((2, 4, 5, 8), (2, 4, 6, 8), (2, 1, 5, 6))
def attention(query: Tensor, key: Tensor, bias: Tensor) -> Any:
    attend = functools.partial(fn.scaled_dot_product_attention, query)
    some = bias > 0
    some[0, 0, 1] = False
    return (
        *(attend(key, -key), attend(key, key, is_causal=True, scale=0.7), attend(key, key, bias)),
        *(attend(key, key, some), attend(key[:, :2], key[:, 2:], enable_gqa=True)),
        attend(key, key, torch.where(some, 0, -1e30)).detach(),
    )


@functools.cache
def check_case(name: str, device: str) -> Coverage:
    function, shapes = CASES[name]
    inputs = [random(*shape, device=device) for shape in shapes]
    return check_function(function, *inputs, tolerance=1e-2 if name == "narrow_dtypes" else 2e-5)


@pytest.mark.parametrize("name", CASES)
def test_ops_run_in_reprise_and_agree_with_eager(name: str, device_name: str) -> None:
    # Some of PyTorch's gradients keep a number on the CPU, beside tensors on a GPU.
    reasons = {fallback.reason for fallback in check_case(name, device_name).fallbacks}
    assert reasons <= {"it has a tensor on cpu"}


def test_attention_and_loss_are_fused_in_bfloat16_as_autocast_calls_them(device_name: str) -> None:
    def function(x: Tensor) -> Tensor:
        narrow = x.bfloat16()
        logits = fn.scaled_dot_product_attention(narrow, -narrow, narrow, is_causal=True)
        labels = torch.arange(64, device=x.device) % 16
        return fn.nll_loss(logits.reshape(64, 16).log_softmax(1).float(), labels)

    coverage = check_function(function, random(2, 2, 16, 16, device=device_name), tolerance=1e-2)
    assert not coverage.fallbacks
    assert coverage.lowered["attention_backward"] == coverage.lowered["cross_entropy_backward"] == 1


def test_the_cases_reach_every_lowering() -> None:
    reached = {op for name in CASES for op in check_case(name, "cpu").lowered}
    of_aten = [op for op in LOWERINGS if getattr(op, "namespace", None) == "aten"]
    calls = {op.name().split(".")[0] for op in of_aten if not op.is_view}
    # The tests of GPU ops, of dropout and of writes have these.
    elsewhere = {"aten::_fused_rms_norm", "aten::native_dropout_backward", "aten::copy_"}
    assert calls - reached == elsewhere


def test_what_reprise_would_do_differently_stays_in_pytorch(device_name: str) -> None:
    def function(x: Tensor) -> Any:
        n = indices(x, 3)
        return (
            *(
                x.double().exp(),
                torch.complex(x, x).abs(),
                n**9,
                n & 1,
            ),
            *(x.view(1, 1, 1, 1, 1, *x.shape).sin()),
            *(fn.max_pool2d(x, 2, dilation=2), *fn.max_pool2d(x, 2, return_indices=True)),
            *(fn.avg_pool2d(x, 3, 1, 1, divisor_override=2),),
            *(
                fn.conv3d(x[None], x[None, :, :2, :2, :2]),
                (x * 2).as_strided((2, 2), (1, 1), 3) + 1,
            ),
            *torch.native_layer_norm(x, (5,), None, None, 1e-5),
            aten.add.Tensor(2, 3),
        )

    coverage = check_function(function, random(3, 4, 5, 5, device=device_name))
    assert fallback_ops(coverage) >= {
        *("aten::exp", "aten::complex", "aten::pow", "aten::bitwise_and"),
        *("aten::sin", "aten::max_pool2d_with_indices"),
        *("aten::avg_pool2d", "aten::convolution", "aten::as_strided", "aten::native_layer_norm"),
    }


def test_images_of_symbolic_sizes_are_resized(device_name: str) -> None:
    def function(x: Tensor) -> Any:
        return [fn.interpolate(x, scale_factor=2, mode=mode) for mode in ("nearest", "bilinear")]

    coverage = check_function(function, random(2, 3, 5, 6, device=device_name), dynamic=True)
    assert coverage.lowered["aten::upsample_nearest2d_backward"] == 1


def test_a_number_that_is_assigned_stays_on_the_device(device_name: str) -> None:
    def function(x: Tensor, rows: Tensor) -> Tensor:
        y = x * 2
        y[:, 0] = 1
        y[rows] = 2.5
        y[y < 0] = 0
        return y

    rows = torch.tensor([1], device=device_name)
    assert not check_function(function, random(3, 4, device=device_name), rows).fallbacks


def test_a_whole_quotient_is_rounded_where_pytorch_rounds_it(device_name: str) -> None:
    def function(n: Tensor, wider: Tensor) -> Any:
        of_halves = n.half().div(1.0001, rounding_mode="trunc")
        return of_halves, wider // n, wider.div(n, rounding_mode="trunc"), 77 // n, 77 % n

    n = torch.arange(1, 99, dtype=torch.uint8, device=device_name)
    assert not check_function(function, n, torch.tensor(-300, device=device_name)).fallbacks


def test_the_logarithm_of_a_power_of_two_is_whole(device_name: str) -> None:
    powers = torch.tensor([2.0**13, 2.0**15], device=device_name)
    assert compiled(lambda x: x.log2().floor())(powers).tolist() == [13, 15]


@pytest.mark.parametrize(
    ("read", "bad"),
    [
        (lambda rows, x: fn.embedding(rows, x), 6),
        (lambda rows, x: x[rows], -7),
        (lambda rows, x: x.index_select(0, rows), -1),
        (lambda rows, x: x.index_put((rows,), x[0] * 2), -7),
        (lambda rows, x: x.index_add(0, rows, x[:2]), 6),
        (lambda rows, x: x.scatter(0, rows[:, None], 1.0), -1),
        (lambda rows, x: fn.cross_entropy(x.T[:2], rows), 6),
        (lambda rows, x: fn.nll_loss(x.T[:2], rows), -1),
    ],
)
def test_an_index_out_of_range_raises_by_the_next_call(
    device_name: str, read: Callable[[Tensor, Tensor], Tensor], bad: int
) -> None:
    function, x = compiled(read), random(6, 4, device=device_name)
    good, spoiled = (torch.tensor([1, last], device=device_name) for last in (5, bad))
    if device_name != "cpu":
        assert function(spoiled, x).isnan().any()
    with pytest.raises(IndexError, match=rf"{bad} is outside \[0, 6\)"):
        function(spoiled if device_name == "cpu" else good, x)
    torch.testing.assert_close(function(good, x), read(good, x))


def test_a_read_of_integers_out_of_range_raises_by_the_next_call(device_name: str) -> None:
    function = compiled(lambda rows: (rows * 2)[rows])
    good, spoiled = (torch.tensor([1, last], device=device_name) for last in (0, 2))
    if device_name != "cpu":
        function(spoiled).tolist()
    with pytest.raises(IndexError, match=r"2 is outside \[0, 2\)"):
        function(spoiled if device_name == "cpu" else good)
    assert function(good).tolist() == [0, 2]
