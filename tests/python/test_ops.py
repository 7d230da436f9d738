"""Each op and option reaches the C++ one that it names. The ops themselves are tested in C++."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.nn import functional

import reprise as rp

GENERATOR = torch.Generator().manual_seed(0)
X, Y = torch.randn(2, 3, 4, generator=GENERATOR).unbind()
IMAGES = torch.randn(2, 4, 7, 6, generator=GENERATOR)
FILTERS = torch.randn(4, 2, 3, 2, generator=GENERATOR)
GAINS, SHIFTS = torch.randn(2, 4, generator=GENERATOR).unbind()
INDICES = torch.tensor([[0, 2], [1, 1], [3, 0]])
LABELS = torch.tensor([1, 3, 0])
MASK = torch.ones(7, 7).triu() > 0
SOFTMAX = torch.nn.Softmax(0)


def case(name, arguments, expected, **options):
    return pytest.param(name, arguments, options, expected, id=name)


def as_in_torch(names, *arguments):
    def find(name):
        return getattr(torch, name, None) or getattr(functional, name)

    return [case(name, arguments, find(name)(*arguments)) for name in names.split()]


CONV = {"stride": (2, 3), "padding": (1, 0), "dilation": (1, 2), "groups": 2}
CONV_1D = {"stride": 3, "padding": 1, "dilation": 2, "groups": 2}
LINES = [IMAGES[..., 0], FILTERS[..., 0], GAINS]
POOL = {"stride": (2, 1), "padding": (1, 0), "ceil_mode": True}

CASES = [
    *as_in_torch("abs sign floor ceil round exp expm1 sin cos erf relu leaky_relu gelu silu", X),
    *as_in_torch("sigmoid tanh tril triu clone sum mean max min argmax argmin", X),
    *as_in_torch("log log1p sqrt rsqrt", X.abs()),
    *as_in_torch("floor_divide remainder maximum minimum pow linear", X.abs(), Y),
    *as_in_torch("not_equal less less_equal greater greater_equal", X.round(), Y.round()),
    *as_in_torch("logical_and logical_or", X > 0, Y > 0),
    *as_in_torch("logical_not", X > 0),
    *as_in_torch("softmax log_softmax cumsum unbind", X, 0),
    *as_in_torch("tril triu", X, 1),
    *as_in_torch("split", X, 3, 1),
    *as_in_torch("concat stack", [X, Y], 1),
    *as_in_torch("where", X > 0, X, 2.0),
    *as_in_torch("clamp", X, None, 0.5),
    *as_in_torch("clamp", X, Y - 1, Y),
    *as_in_torch("leaky_relu", X, 0.3),
    *as_in_torch("reshape", X, [2, -1]),
    *as_in_torch("transpose", IMAGES, 0, 2),
    *as_in_torch("permute", IMAGES, [3, 0, 2, 1]),
    *as_in_torch("broadcast_to", X, [2, 3, 4]),
    *as_in_torch("gather", X, 1, INDICES),
    *as_in_torch("scatter_add", X, 1, INDICES, Y[:, :2]),
    *as_in_torch("scatter", X, 1, INDICES[::2], Y[:2, :2]),
    *as_in_torch("matmul", X, Y.T),
    *as_in_torch("linear", X, Y, GAINS[:3]),
    *as_in_torch("group_norm", IMAGES, 2, GAINS, SHIFTS, 0.1),
    *as_in_torch("softplus", X, 2.0, 1.0),
    *as_in_torch("logsumexp any all sort argsort unsqueeze", X.round(), 0),
    *as_in_torch("flatten", IMAGES, 1, 2),
    *as_in_torch("squeeze", X[None, :, None], 2),
    *as_in_torch("flip", IMAGES, [0, -1]),
    *as_in_torch("one_hot", INDICES, 5),
    *as_in_torch("einsum", "ij,kj->ki", X, Y),
    *as_in_torch("zeros_like ones_like", INDICES),
    *as_in_torch("full_like", X, 2.5),
    case("equal", [X.round(), 0], X.round() == 0),
    case("gelu_tanh", [X], functional.gelu(X, approximate="tanh")),
    case("softmax_gradient", [X.softmax(0), Y, 0], torch.func.vjp(SOFTMAX, X)[1](Y)[0]),
    case("is_finite", [X.log()], X > 0),
    case("cast", [X * 3, rp.int32], (X * 3).int()),
    case("dropout", [X], X, probability=0),
    case("slice", [X, 1, 1, 3], X[:, 1:3]),
    case("dynamic_slice", [X, 1, torch.tensor(1), 2], X[:, 1:3]),
    case("strided_slice", [X, 1, 0, 3, 2], X[:, 0:3:2]),
    case("contiguous", [X], X),
    case("to_channels_last", [IMAGES], IMAGES),
    case("pad", [X, [1, 2], 5], functional.pad(X, [1, 2], value=5)),
    case("embedding", [INDICES, X.T], X.T[INDICES]),
    case("sum", [IMAGES, 1], IMAGES.sum(1)),
    case("mean", [IMAGES], IMAGES.mean([0, -1], keepdim=True), axes=[0, -1], keep_axes=True),
    case("variance", [X, 1], X.var(1, correction=0, keepdim=True), correction=0, keep_axes=True),
    case("top_k", [X, 2, 0], tuple(X.topk(2, 0))),
    case("sample_categorical", [X * 1e6], X.argmax(1)),
    case("accuracy", [X, X.argmax(1)], torch.tensor(1.0)),
    case("squared_error", [X, Y, rp.Reduction.none], (X - Y) ** 2),
    case(
        "binary_cross_entropy_with_logits",
        [X, Y.sigmoid()],
        functional.binary_cross_entropy_with_logits(X, Y.sigmoid()),
    ),
    case(
        "cross_entropy",
        [X, LABELS],
        functional.cross_entropy(X, LABELS, ignore_index=3, label_smoothing=0.1, reduction="sum"),
        ignore_index=3,
        label_smoothing=0.1,
        reduction=rp.Reduction.sum,
    ),
    case(
        "attention",
        [IMAGES, IMAGES.cos(), IMAGES.sin()],
        functional.scaled_dot_product_attention(IMAGES, IMAGES.cos(), IMAGES.sin(), MASK, scale=2),
        mask=MASK,
        scale=2,
    ),
    case(
        "attention",
        [IMAGES] * 3,
        functional.scaled_dot_product_attention(IMAGES, IMAGES, IMAGES, is_causal=True),
        causal=True,
    ),
    case("conv1d", LINES, torch.conv1d(*LINES, **CONV_1D), **CONV_1D),
    case("conv2d", [IMAGES, FILTERS], torch.conv2d(IMAGES, FILTERS, **CONV), **CONV),
    case(
        "conv_transpose1d",
        LINES,
        torch.conv_transpose1d(*LINES, output_padding=2, **CONV_1D),
        output_padding=2,
        **CONV_1D,
    ),
    case(
        "conv_transpose2d",
        [IMAGES, FILTERS],
        torch.conv_transpose2d(IMAGES, FILTERS, output_padding=1, **CONV),
        output_padding=1,
        **CONV,
    ),
    case(
        "batch_norm",
        [IMAGES, SHIFTS, GAINS.abs(), GAINS, SHIFTS.cos()],
        functional.batch_norm(IMAGES, SHIFTS, GAINS.abs(), GAINS, SHIFTS.cos(), eps=0.5),
        epsilon=0.5,
    ),
    case(
        "batch_norm",
        [IMAGES, None, None],
        functional.batch_norm(IMAGES, None, None, training=True),
        training=True,
    ),
    case("layer_norm", [X, GAINS, SHIFTS], functional.layer_norm(X, [4], GAINS, SHIFTS)),
    case("rms_norm", [X, Y], functional.rms_norm(X, [3, 4], Y, 0.5), axes=2, epsilon=0.5),
    case("max_pool2d", [IMAGES, (3, 2)], functional.max_pool2d(IMAGES, (3, 2), **POOL), **POOL),
    case("avg_pool2d", [IMAGES, 2], functional.avg_pool2d(IMAGES, 2)),
    case("adaptive_avg_pool2d", [IMAGES, (3, 2)], functional.adaptive_avg_pool2d(IMAGES, (3, 2))),
    case("adaptive_max_pool2d", [IMAGES, 2], functional.adaptive_max_pool2d(IMAGES, 2)),
    case(
        "resize",
        [IMAGES, (9, 4)],
        functional.interpolate(IMAGES, (9, 4), mode="bilinear", align_corners=True),
        interpolation=rp.Interpolation.bilinear,
        align_corners=True,
    ),
]


def moved(device, value):
    if isinstance(value, torch.Tensor):
        return device.tensor(value)
    return [moved(device, item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize(("name", "arguments", "options", "expected"), CASES)
def test_an_op_agrees_with_pytorch(device, name, arguments, options, expected):
    options = {key: moved(device, value) for key, value in options.items()}
    result = getattr(rp, name)(*moved(device, list(arguments)), **options)
    if isinstance(result, rp.Tensor):
        found = torch.from_numpy(result.numpy())
    else:
        found = [torch.from_numpy(part.numpy()) for part in result]
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_every_op_of_the_headers_has_a_case():
    headers = (Path(__file__).parents[2] / "include/reprise/ops").glob("*.h")
    text = "".join(header.read_text(encoding="utf-8") for header in headers)
    declared = set(re.findall(r"^(?:\[\[nodiscard\]\] \S+|void) (\w+)\(", text, re.MULTILINE))
    apart = {"full", "arange", "assign", "overwrite", "dynamic_update_slice"}
    apart |= {"index", "index_put", "empty_like"}
    apart |= {"rand", "randn", "randint", "rand_like", "randn_like"}
    assert declared - apart == {row.values[0] for row in CASES}


def test_a_step_writes_at_an_offset_that_it_moves_on(device):
    cache, offset = device.zeros([2, 3]), device.zeros([], dtype=rp.int64)

    def append(column):
        rp.dynamic_update_slice(cache, 1, offset, column)
        rp.assign(offset, offset + 1)

    step = device.record(append)
    for number in (1.0, 2.0, 3.0):
        step(device.tensor([[number], [-number]]))
    assert cache.tolist() == [[1, 2, 3], [-1, -2, -3]]
    step(device.zeros([2, 1]))
    with pytest.raises(rp.IndexOutOfRange, match=r"dynamic_update_slice.*3 is outside \[0, 3\)"):
        cache.tolist()


def test_tensors_are_made_and_filled_on_the_device(device):
    assert rp.full(device, [2], 3, rp.int32).tolist() == [3, 3]
    assert rp.arange(device, 7, start=1, step=2).tolist() == [1, 3, 5]
    values = device.empty([4096])
    rp.fill_uniform(values, 2, 3)
    assert 2 <= rp.min(values).item() < 2.1 < 2.9 < rp.max(values).item() <= 3
    rp.fill_normal(values, 5, 0.1)
    assert rp.mean(values).item() == pytest.approx(5, abs=0.01)
    rp.fill_bernoulli(values, 0.25)
    assert rp.mean(values).item() == pytest.approx(0.25, abs=0.03)


def test_a_step_makes_new_random_tensors_as_eager_work_does(device):
    like = device.zeros([3, 1367], dtype=rp.bfloat16).T

    def draw():
        made = rp.rand(device, [4099]), rp.randn(device, [4099]), rp.randint(device, [4099], -2, 3)
        return *made, rp.rand_like(like), rp.randn_like(like, rp.float32)

    def twice(function):
        device.seed(1)
        return [[x.tolist() for x in function()] for _ in range(2)]

    first, second = twice(device.record(draw))
    assert [first, second] == twice(draw)
    assert all(a != b for a, b in zip(first, second, strict=True))
    uniform, normal, integers, uniform_like, normal_like = map(torch.tensor, first)
    for values in uniform, uniform_like:
        assert 0 <= values.min() < 0.01 < 0.99 < values.max() < 1
    for values in normal, normal_like:
        assert torch.std_mean(values) == pytest.approx((1, 0), abs=0.06)
    assert (integers + 2).bincount().tolist() == pytest.approx([820] * 5, abs=100)
    wide = rp.randint(device, [64], 1 << 60, (1 << 60) + (1 << 32)) - (1 << 60)
    assert 0 <= wide.min().item() < 1 << 29 < 7 << 29 < wide.max().item() < 1 << 32
    assert set((wide % 2).tolist()) == {0, 1}
    assert rp.randint(device, [2, 0], 0, 1).shape == rp.randn(device, [2, 0]).shape == (2, 0)


@pytest.mark.parametrize("name", ["empty_like", "zeros_like", "ones_like", "randn_like"])
def test_a_tensor_like_another_has_its_layout_and_no_history(cpu, name):
    x = rp.track_gradient(cpu.zeros([2, 3], dtype=rp.float16)).T
    made = getattr(rp, name)(x)
    assert made.layout == x.layout
    assert getattr(rp, name)(x[::2], rp.float32).layout == rp.Layout(rp.float32, [2, 2], [1, 2])
    with pytest.raises(rp.InvalidArgument, match="no tracked tensor"):
        rp.gradients(made.sum(), [x])


@pytest.mark.parametrize("recorded", [False, True])
def test_an_unused_target_gets_zeros_if_that_is_allowed(device, recorded):
    used, unused = (rp.track_gradient(device.tensor(x)) for x in ([1.0, 2.0], [[3.0]]))

    def step():
        found = rp.gradients((used * used).sum(), [unused, used, unused * 2], allow_unused=True)
        return found + rp.pull_back(used * 3, used.detach(), [unused], allow_unused=True)

    found = (device.record(step) if recorded else step)()
    assert [x.tolist() for x in found] == [[[0]], [2, 4], [[0]], [[0]]]
    with pytest.raises(rp.InvalidArgument, match="set allow_unused"):
        rp.gradients(used.sum(), [unused])
    with pytest.raises(rp.InvalidArgument, match="not tracked"):
        rp.gradients(used.sum(), [unused.detach()], allow_unused=True)


@pytest.mark.parametrize("recorded", [False, True])
def test_a_block_without_gradients_makes_constants_and_updates(device, recorded):
    weight, other = (rp.track_gradient(device.tensor(x)) for x in ([1.0, 2.0], [1.0, 1.0]))
    square = device.record(lambda x: x * x)

    def step():
        loss = (weight * weight).sum()
        with rp.NoGradients():
            constant = weight[0] + square(weight)
            view = weight[1:]
        (gradient,) = rp.gradients(loss + (weight * constant * view).sum(), [weight])
        with rp.NoGradients():
            weight[...] += other
        return gradient

    run = device.record(step) if recorded else step
    assert [run().tolist() for _ in range(2)] == [[6, 14], [22, 39]]
    with rp.NoGradients():
        loss = weight.sum()
    with pytest.raises(rp.InvalidArgument, match="NoGradients"):
        rp.gradients(loss, [weight], allow_unused=True)


def test_a_block_without_gradients_reaches_no_body_and_no_other_thread(cpu):
    x = rp.track_gradient(cpu.tensor(3.0))

    def slope():
        return rp.gradients(x * x, [x])[0]

    earlier = x * x
    with rp.NoGradients(), ThreadPoolExecutor() as pool:
        found = [cpu.record(slope)(), pool.submit(slope).result(), *rp.gradients(earlier, [x])]
    assert [value.item() for value in [*found, slope()]] == [6] * 4


def test_a_block_without_gradients_makes_constants_of_what_it_leaves_as_it_is(cpu):
    x = rp.track_gradient(cpu.zeros([2, 3]))
    with rp.NoGradients():
        results = [x[:2], x.contiguous(), x.to(rp.float32), rp.to_channels_last(x)]
    assert rp.gradients(sum(results, x).sum(), [x])[0].tolist() == [[1] * 3] * 2


def test_a_block_without_gradients_holds_no_intermediates(cpu):
    x = rp.track_gradient(cpu.zeros([1024]))
    with rp.NoGradients():
        for _ in range(9):
            x = x.sin()
    assert cpu.memory().usage("activations").live_bytes == 4096


def test_gradients_flow_to_tracked_tensors_alone(device):
    x = rp.track_gradient(device.tensor([1.0, 2.0]))
    y = x * x * rp.stop_gradient(x)
    assert rp.gradients(rp.sum(y), [x], keep_history=True)[0].tolist() == [2, 8]
    assert rp.pull_back(y, device.tensor([10.0, 1.0]), [x])[0].tolist() == [20, 8]


def test_autocast_holds_inside_its_block_alone(device):
    x = device.zeros([8, 8])
    with rp.Autocast(rp.bfloat16):
        assert (x @ x).dtype == rp.bfloat16
        with rp.Autocast(rp.float32):
            assert (x @ x).dtype == rp.float32
    assert (x @ x).dtype == rp.float32


def test_autocast_blocks_that_interleave_are_refused(cpu):
    def suspended():
        with rp.Autocast(rp.bfloat16):
            yield

    generator, x = suspended(), cpu.zeros([1, 1])
    with pytest.raises(rp.InvalidState, match="`yield`"), rp.Autocast(rp.float16):
        next(generator)
    with pytest.raises(rp.InvalidState, match="`yield`"):
        generator.close()
    assert (x @ x).dtype == rp.float32


def test_keyed_draws_follow_from_their_key_and_number(device) -> None:
    key, x = rp.arange(device, 2), rp.full(device, [200], 1)

    def masks(first):
        with rp.KeyedDraws(key, first):
            return [rp.dropout(x).numpy().tolist() for _ in range(2)]

    assert masks(0)[0] != masks(0)[1] == masks(1)[0]
    with pytest.raises(rp.InvalidArgument, match=r"int64\[2\]"), rp.KeyedDraws(x):
        pass
