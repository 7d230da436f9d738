"""A plan for a range of sizes gives the results of the exact sizes, whatever its padding holds."""

import gc
import warnings

import pytest
import torch
from against_eager import assert_close, compiled, fallback_ops, results_and_gradients
from torch.nn import functional as fn

import reprise as rp
import reprise.torch
from reprise.torch import _arena, _padded_steps
from reprise.torch._padding.ranges import end_of_range
from reprise.torch._padding.regions import Region

# Batch and length. The last three share a range.
SIZES = [(3, 9), (5, 13), (5, 15), (6, 16), (5, 14)]
WIDTH = 8


@pytest.fixture(autouse=True)
def poisoned_padding(monkeypatch):
    fill = Region.fill

    def poison_and_fill(region, padded, x, sizes):
        padded.fill_(
            torch.nan if padded.is_floating_point() else 1 if x.dtype == torch.bool else 99
        )
        return fill(region, padded, x, sizes)

    monkeypatch.setattr(Region, "fill", poison_and_fill)


def heads(x):
    return x.unflatten(2, (1, WIDTH)).transpose(1, 2)


def attend(x, w, **options):
    return fn.scaled_dot_product_attention(heads(x @ w), heads(x), heads(x.sin()), **options)


def positions(x):
    return torch.arange(x.shape[1], device=x.device)


def labels_of(x):
    return (x[..., 0] * 100).long() % WIDTH


def written(x, w):
    y = x @ w
    y[:, 0] = 1
    y[:, -1] *= 2
    y[:, 1:-2] += x[:, 3:]
    y[:, -3:] = w[:3]
    y[:, ::2, :2] = 0
    return y


def images(x):
    return x[:, None].expand(-1, 2, -1, -1)


# Each takes [batch, length, WIDTH] and a square weight.
IN_REPRISE = {
    "linear": lambda x, w: fn.linear(fn.gelu(fn.linear(x, w, w[0])), w),
    "rows": lambda x, w: (x.flatten(0, 1) @ w).log_softmax(1).view_as(x),
    "flat": lambda x, w: (x * w[0]).flatten().square().mean() + x.flatten(1).sum(1),
    "gram": lambda x, w: (x.mT @ (x @ w).exp().clamp(max=3), x @ x.mT),
    "means": lambda x, w: (
        (x @ w).mean(1),
        x.mean((0, 1)),
        x.var(1),
        x.std(),
        fn.mse_loss(x @ w, x),
    ),
    "extremes": lambda x, w: (
        x.amax(1),
        x.min(1),
        x.argmax(1),
        x.max(),
        (x > -9).all(1),
        (x > 9).any(),
    ),
    "softmax": lambda x, w: ((x @ w).softmax(1), x.log_softmax(0), x.logsumexp(1)),
    "norms": lambda x, w: fn.rms_norm(fn.layer_norm(x, [WIDTH], w[0], w[1]), [WIDTH], w[2]),
    "unit rows": lambda x, w: (x / x.norm(dim=2, keepdim=True)) @ w,
    "cumsum": lambda x, w: (x @ w).cumsum(1),
    "slices": lambda x, w: (
        x[:, 1:] * x[:, :-1],
        x[:, -1] @ w,
        x[:, -3:],
        x[:, 0],
        x[-1, 1::2] * 1,
    ),
    "halves": lambda x, w: x[:, x.shape[1] // 2 :].sum(1) - x[:, : x.shape[1] // 2].sum(1),
    "table": lambda x, w: x + w.repeat(4, 1)[: x.shape[1]],
    "writes": written,
    "joins": lambda x, w: (
        torch.cat([w[:1].expand(len(x), 1, -1), x], 1).sum(1),
        torch.cat([x, x[:, :2] @ w, x], 1),
        torch.cat([x, x], 2),
        torch.stack([x, x @ w], 2),
    ),
    "pads": lambda x, w: (fn.pad(x, (0, 0, 1, 2), value=3), fn.pad(x, (1, 0, 0, 20 - x.shape[1]))),
    "turns": lambda x, w: (x.flip(1), x.roll(2, 1), x.repeat(1, 2, 1).sum(1)),
    "sizes as numbers": lambda x, w: (
        x / x.shape[1] ** 0.5 + len(x),
        torch.full_like(x, x.shape[1]),
        positions(x) < x.shape[1] - 2,
        torch.arange(x.shape[1], 2 * x.shape[1], device=x.device),
    ),
    "lookups": lambda x, w: (
        fn.embedding(labels_of(x), w),
        w[labels_of(x)],
        x.gather(2, labels_of(x)[..., None]),
    ),
    "indices into padding": lambda x, w: (
        x[torch.arange(len(x), device=x.device), -1 - labels_of(x)[:, 0]],
        x.flatten(0, 1).index_select(0, labels_of(x)[0, :3] * 3),
        x.gather(1, labels_of(x)[:, :2, None].expand(-1, -1, WIDTH)),
    ),
    "one hot": lambda x, w: torch.zeros_like(x).scatter(2, labels_of(x)[..., None], 1.0) * x,
    "integer division": lambda x, w: 100 // (labels_of(x) + 1),
    "top k": lambda x, w: (x.topk(3, 1), x.sort(2)),
    "cross entropy": lambda x, w: (
        fn.cross_entropy((x @ w)[:, :-1].flatten(0, 1), labels_of(x)[:, 1:].flatten()),
        fn.cross_entropy(x.mT, labels_of(x), reduction="none"),
        fn.cross_entropy(
            x.flatten(0, 1), labels_of(x).flatten(), w[0].detach().abs(), label_smoothing=0.1
        ),
    ),
    "attention": attend,
    "causal attention": lambda x, w: attend(x, w, is_causal=True),
    "masked attention": lambda x, w: attend(
        x, w, attn_mask=(labels_of(x) > 1)[:, None, None] | (positions(x) == 0)
    ),
    "biased attention": lambda x, w: attend(x, w, attn_mask=(x @ x.mT)[:, None]),
    "written attention": lambda x, w: (
        (x @ w @ x.mT).masked_fill(positions(x) > positions(x)[:, None], -1e9).softmax(2) @ x
    ),
    "convolutions": lambda x, w: (
        fn.conv1d(x.mT, w[:, :, None].expand(-1, -1, 3), w[0], stride=2, padding=1),
        fn.conv_transpose1d(x.mT, w[:, :, None].expand(-1, -1, 3), stride=2),
    ),
    "pooling": lambda x, w: (fn.max_pool2d(images(x), 3, 2, 1), fn.avg_pool2d(images(x), 2)),
    "batch norm": lambda x, w: fn.batch_norm(x.mT, None, None, w[0], w[1], training=True),
    "group norm": lambda x, w: fn.group_norm(x.mT, 2, w[0], w[1]),
}
IN_PYTORCH = {
    "sort": lambda x, w: (x @ w).sort(1),
    "fft": lambda x, w: torch.fft.rfft(x @ w, dim=1).abs(),
    "across rows": lambda x, w: x.flatten(0, 1).cumsum(0) @ w,
    "reflection": lambda x, w: fn.pad(x.mT, (2, 2), "reflect"),
    "resizing": lambda x, w: fn.adaptive_avg_pool2d(images(x @ w), 3),
    "float64": lambda x, w: (x.double() @ w.double()).mean(1).softmax(0),
}


def operands(device, batch, length):
    shapes = (batch, length, WIDTH), (WIDTH, WIDTH)
    return [(torch.randn(shape) / 2).to(device).requires_grad_() for shape in shapes]


def with_gradients(function):
    def step(x, w):
        results = torch.utils._pytree.tree_leaves(function(x, w))
        roots = [(y * y.detach().cos()).sum() for y in results if y.requires_grad]
        found = torch.autograd.grad(roots, [x, w], materialize_grads=True) if roots else ()
        return [y.detach() for y in results], found

    return step


@pytest.mark.parametrize("name", IN_REPRISE | IN_PYTORCH)
def test_a_recorded_function(device_name, name, monkeypatch):
    monkeypatch.setattr(_padded_steps, "SIZES_BEFORE_SLOW_PADDING", 0)
    step = with_gradients((IN_REPRISE | IN_PYTORCH)[name])
    recorded = reprise.torch.record(step)
    torch.manual_seed(0)
    for index, sizes in enumerate(SIZES):
        given = operands(device_name, *sizes)
        with reprise.torch.coverage() as covered:
            assert_close(recorded(*given), step(*given), 1e-4)
        assert bool(covered.fallbacks) == (name in IN_PYTORCH) or index == 0, covered
    assert recorded.trace_count <= 3


@pytest.mark.parametrize("name", ["linear", "slices", "cross entropy", "masked attention", "fft"])
def test_a_compiled_function(device_name, name, monkeypatch):
    monkeypatch.setattr(_padded_steps, "SIZES_BEFORE_SLOW_PADDING", 0)
    function = (IN_REPRISE | IN_PYTORCH)[name]
    fast = compiled(function, dynamic=True)
    for sizes in SIZES[1:]:
        given = operands(device_name, *sizes)
        assert_close(
            results_and_gradients(fast, given), results_and_gradients(function, given), 1e-4
        )
        with torch.no_grad():
            assert_close(fast(*given), function(*given), 1e-4)


@pytest.mark.parametrize(
    "name", ["attention", "causal attention", "masked attention", "cross entropy"]
)
def test_under_autocast(device_name, name):
    step = with_gradients(IN_REPRISE[name])
    recorded = reprise.torch.record(step)
    for sizes in [(2, 70), (3, 100), (3, 127)]:
        given = operands(device_name, *sizes)
        with torch.autocast(device_name.split(":")[0], torch.bfloat16):
            assert_close(recorded(*given), step(*given), 5e-2)


def test_two_forward_passes_of_other_sizes_come_before_one_backward_pass(device_name):
    fast = compiled(IN_REPRISE["means"], dynamic=True)
    given = [operands(device_name, *sizes) for sizes in SIZES[1:4]]
    flat = [x for pair in given for x in pair]
    found = [
        results_and_gradients(lambda *_, call=call: [call(*pair) for pair in given], flat)
        for call in (fast, IN_REPRISE["means"])
    ]
    assert_close(*found, 1e-4)


def test_an_index_in_the_padding_is_out_of_range():
    step = reprise.torch.record(lambda x, index: x[index])
    for count in (5, 9, 10):
        assert step(torch.arange(count), torch.tensor([-1])) == count - 1
    with pytest.raises(rp.IndexOutOfRange):
        step(torch.arange(10), torch.tensor([10]))


def test_a_range_ends_where_the_trace_does():
    table = torch.randn(100)
    step = reprise.torch.record(lambda x: x + table[: len(x)])
    for count in (70, 97, 100, 99):
        assert_close(step(torch.zeros(count)), table[:count])
    assert step.trace_count == 2


def test_ranges_waste_less_than_half():
    assert sorted({end_of_range(n) for n in range(1, 65)}) == [
        1,
        2,
        3,
        4,
        6,
        8,
        12,
        16,
        24,
        32,
        48,
        64,
    ]
    assert all(n <= end_of_range(n) < 1.5 * n for n in range(1, 5000))


@pytest.mark.parametrize("front", ["record", "backend"])
def test_a_thousand_lengths_take_a_few_plans_and_no_more_memory(device_name, front):
    w = torch.randn(WIDTH, WIDTH, device=device_name, requires_grad=True)

    def loss_of(x):
        return (x @ w).tanh().mean()

    fast = compiled(loss_of) if front == "backend" else loss_of

    def step(x):
        w.grad = None
        fast(x).backward()

    step = reprise.torch.record(step) if front == "record" else step

    def held():
        gc.collect()
        on_gpu = torch.cuda.memory_allocated() if device_name != "cpu" else 0
        return on_gpu, sum(arena._size_bytes for arena in _arena._arenas.values())

    with reprise.torch.coverage() as covered:
        for length in (1030, 1031, 2040):
            step(torch.randn(length, WIDTH, device=device_name))
        before, programs = held(), covered.programs
        for length in range(1040, 2040):
            step(torch.randn(length, WIDTH, device=device_name))
    assert held() == before
    assert covered.programs == programs
    assert not fallback_ops(covered)


def test_sizes_that_keep_coming_get_a_plan_without_padding():
    step = reprise.torch.record(lambda x: x.mean(0))
    step(torch.ones(3)), step(torch.ones(5))
    masks = []
    for _ in range(20):
        with reprise.torch.coverage() as covered:
            assert step(torch.ones(5)) == 1
        masks.append(covered.lowered["aten::where"])
    assert masks[0] == 1 and masks[-1] == 0


def test_a_graph_that_cannot_be_padded_says_so():
    fast = compiled(lambda x: x.mul_(2).sum(), dynamic=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for count in range(2, 14):
            assert fast(torch.ones(count)) == 2 * count
    assert sum("plans this step anew" in str(one.message) for one in caught) == 1
