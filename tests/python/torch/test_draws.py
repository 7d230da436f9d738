"""Reprise draws the random numbers, from a key that PyTorch's generator gives each run."""

import math

import pytest
import torch
from against_eager import assert_close, compiled, fallback_ops, random
from torch.nn import functional as fn
from torch.utils.checkpoint import checkpoint

import reprise as rp
from reprise.torch import _keyed as keyed
from reprise.torch._lowerings import LOWERINGS

aten = torch.ops.aten

COUNT = 20_000


def ones(device_name, *shape):
    return torch.ones(shape or (40, 50), device=device_name, requires_grad=True)


def noisy(x):
    return fn.dropout(x, 0.3) * fn.dropout(x, 0.6) + torch.rand_like(x) * x


def like(x, dtype):
    return torch.empty_like(x, dtype=dtype)


# Each takes halves. It has its mean and its deviation beside it.
DISTRIBUTIONS = [
    (lambda x: torch.rand(COUNT, device=x.device), 0.5, 12**-0.5),
    (lambda x: torch.rand_like(x, dtype=torch.bfloat16), 0.5, 12**-0.5),
    (lambda x: x.clone().uniform_(-1, 3), 1, 4 * 12**-0.5),
    (lambda x: torch.randn(COUNT, device=x.device), 0, 1),
    (lambda x: torch.randn_like(x), 0, 1),
    (lambda x: x.clone().normal_(2, 3), 2, 3),
    (lambda x: torch.normal(2.0, 3.0, (COUNT,), device=x.device), 2, 3),
    (lambda x: torch.normal(x, 2.0), 0.5, 2),
    (lambda x: torch.normal(1.0, x), 1, 0.5),
    (lambda x: torch.normal(-x, x), -0.5, 0.5),
    (lambda x: x.clone().bernoulli_(0.2), 0.2, 0.4),
    (lambda x: like(x, torch.bool).bernoulli_(0.8), 0.8, 0.4),
    (lambda x: torch.bernoulli(x * 0.4), 0.2, 0.4),
    (lambda x: x.clone().bernoulli_(x * 1.6), 0.8, 0.4),
    (lambda x: torch.randint(2, (COUNT,), device=x.device), 0.5, 0.5),
    (lambda x: torch.randint(-(2**40), 0, (COUNT,), device=x.device), -(2**39), 2**40 / 12**0.5),
    (lambda x: torch.randint_like(x, 3), 1, (2 / 3) ** 0.5),
    (lambda x: torch.randint_like(x, 4, 6, dtype=torch.uint8), 4.5, 0.5),
    (lambda x: x.clone().exponential_(4), 0.25, 0.25),
    (lambda x: fn.dropout(x, 0.2), 0.5, 0.25),
    (lambda x: fn.dropout2d(x.view(200, 100, 1, 1), 0.2), 0.5, 0.25),
    (lambda x: fn.alpha_dropout(torch.randn_like(x), 0.2, training=True), 0, 1),
    (lambda x: torch.native_dropout(x, 0.2, True)[1], 0.8, 0.4),
]


def test_draws_run_in_reprise_have_their_distributions_and_are_independent(device_name):
    def function(x):
        return [draw(x) for draw, *_ in DISTRIBUTIONS]

    torch.manual_seed(0)
    x = torch.full([COUNT], 0.5, device=device_name)
    with rp.torch.coverage() as coverage:
        results = compiled(function)(x)
    assert (coverage.fallbacks, coverage.programs) == ([], 1)
    assert [(y.dtype, y.shape) for y in results] == [(y.dtype, y.shape) for y in function(x)]
    samples = torch.stack([y.flatten().double() for y in results])
    for sample, (_, mean, deviation) in zip(samples, DISTRIBUTIONS, strict=True):
        assert sample.mean().item() == pytest.approx(mean, abs=5 * deviation / COUNT**0.5)
        assert sample.std().item() == pytest.approx(deviation, rel=0.05)
    assert samples.corrcoef().triu(1).abs().max() < 5 / COUNT**0.5


@pytest.mark.parametrize("trains", [False, True])
def test_the_seed_and_the_state_of_the_generator_decide(device_name, trains):
    fast, x = compiled(noisy), ones(device_name).requires_grad_(trains)
    state = torch if device_name == "cpu" else torch.cuda
    torch.manual_seed(3)
    first = fast(x)
    saved = state.get_rng_state()
    with torch.random.fork_rng([] if device_name == "cpu" else [0]):
        second = fast(x)
    assert not torch.equal(first, second)
    assert torch.equal(fast(x), second)
    state.set_rng_state(saved)
    assert torch.equal(fast(x), second)
    torch.manual_seed(3)
    assert torch.equal(fast(x), first)
    torch.manual_seed(4)
    assert not torch.equal(fast(x), first)


def test_eager_draws_in_between_are_other_numbers(device_name):
    fast, x = compiled(lambda x: torch.rand_like(x)), ones(device_name, 16)
    torch.manual_seed(0)
    draws = torch.cat([draw(x) for draw in (fast, torch.rand_like, fast, torch.rand_like)])
    assert len(draws.unique()) == len(draws)


@pytest.mark.parametrize("dynamic", [False, True])
def test_each_backward_has_its_forwards_mask_whatever_the_strides(device_name, dynamic):
    fast = compiled(lambda x: fn.dropout(x.permute(2, 0, 1) * 2, 0.4).mT, dynamic=dynamic)
    x = ones(device_name, 5, 6, 7)
    results = [fast(x) for _ in range(3)]
    assert not torch.equal(results[0], results[1])
    given = torch.ones(7, 6, 5, device=device_name)
    gradients = (given, given.mT.contiguous().mT, given[:1, :1, :1].expand(7, 6, 5))
    for result, gradient in zip(results, gradients, strict=True):
        assert_close(torch.autograd.grad(result, x, gradient)[0], result.permute(2, 1, 0).detach())


def test_the_backward_pass_is_handed_a_key_and_no_mask(device_name):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        compiled(lambda x: fn.dropout(fn.dropout(x) + 1))(ones(device_name))
    assert [(x.dtype, x.shape) for x in saved] == [(torch.int64, (2,))]


def block(x):
    """Its result is its own gradient, where `x` is ones."""
    torch.rand_like(x)
    return fn.dropout(x * x, 0.3) * fn.dropout(x.T).T * x.new_empty(40, 1).bernoulli_(0.7)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("inside", [False, True])
def test_a_checkpoint_draws_the_same_again(device_name, reentrant, inside):
    if inside:
        function = compiled(lambda x: checkpoint(block, x, use_reentrant=reentrant))
    else:
        first, second = (torch.compile(f, backend="reprise") for f in (unused_draw, block))
        torch.compiler.reset()

        def function(x):
            return checkpoint(lambda y: second(first(y)), x, use_reentrant=reentrant)

    x = ones(device_name)
    with rp.torch.coverage() as coverage:
        result = function(x)
        torch.rand(3, device=device_name)
        result.sum().backward()
    assert 0 < result.count_nonzero() < result.numel()
    assert_close(x.grad, 3 * result.detach())
    assert not coverage.fallbacks


def unused_draw(x):
    fn.dropout(x)
    return x * 1


def test_a_partitioner_that_saves_nothing_still_hands_on_the_key(device_name):
    x = ones(device_name)
    with torch._functorch.config.patch(activation_memory_budget=0):
        result = compiled(block)(x)
        result.sum().backward()
    assert_close(x.grad, 3 * result.detach())


def test_a_nested_region_draws_in_pytorch(device_name):
    region = torch.compiler.nested_compile_region(lambda x: fn.dropout(x))
    x = ones(device_name)
    result = compiled(lambda x: fn.dropout(region(region(x))))(x)
    result.sum().backward()
    assert int(result.count_nonzero()) / result.numel() == pytest.approx(1 / 8, abs=0.04)
    assert_close(x.grad, result.detach())


def test_compiled_autograd_has_the_masks_of_the_forward_pass():
    def step(x):
        result = block(x)
        result.sum().backward()
        return result

    x = ones("cpu")
    with torch._dynamo.config.patch(compiled_autograd=True):
        result = compiled(step, fullgraph=False)(x)
    assert 0 < result.count_nonzero() < result.numel()
    assert_close(x.grad, 3 * result.detach())


class NoisyGradient(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x * torch.rand_like(x)

    @staticmethod
    def backward(_, gradient):
        return gradient * torch.rand_like(gradient)


def test_a_gradient_that_draws_does_so_anew_at_each_pass(device_name):
    x = ones(device_name)
    with rp.torch.coverage() as coverage:
        result = compiled(lambda x: NoisyGradient.apply(x))(x)
        passes = [torch.autograd.grad(result.sum(), x, retain_graph=True)[0] for _ in range(2)]
    assert len({y.sum().item() for y in (result, *passes)}) == 3
    assert not coverage.fallbacks


def test_what_reprise_cannot_draw_stays_in_pytorch(device_name):
    def function(x):
        wide = torch.randint(2**62, (9,), device=x.device)
        return fn.dropout(x.double()), wide, torch.poisson(x.detach())

    fast, x = compiled(function), ones(device_name)
    with rp.torch.coverage() as coverage:
        torch.manual_seed(0)
        results = fast(x)
    assert fallback_ops(coverage) >= {"aten::native_dropout", "randint", "aten::poisson"}
    assert_close(torch.autograd.grad(results[0].sum(), x)[0], results[0].detach().float())
    assert not torch.equal(fast(x)[1], results[1])
    torch.manual_seed(0)
    assert_close(fast(x), results, 0)


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: x.clone().bernoulli_(1.5),
        lambda x: torch.bernoulli(x * 2),
        lambda x: x.clone().uniform_(2, 1),
        lambda x: torch.normal(x, -x),
        lambda x: x.clone().exponential_(-1),
        lambda x: torch.randint(300, (2,), dtype=torch.uint8),
    ],
)
def test_bad_parameters_are_refused(draw):
    for function in (draw, compiled(draw)):
        with pytest.raises(RuntimeError):
            function(torch.ones(3))


def attend(query, key, value, bias):
    """By the name of a GPU's kernel, which tracing does not need."""
    bias = bias.expand(*query.shape[:3], key.shape[2])
    return aten._scaled_dot_product_efficient_attention(query, key, value, bias, True, 0.25)[0]


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("learns_bias", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_attention_drops_the_same_weights_both_ways(device_name, dtype, learns_bias, reentrant):
    query, key = (x.detach().to(dtype).requires_grad_() for x in random(2, 2, 3, 32, 32))
    query, key = (x.detach().to(device_name).requires_grad_() for x in (query * 0.5, key * 0.5))
    # With these values the result is the weights, and so shows which were kept.
    value = torch.eye(32, dtype=dtype, device=device_name).repeat(2, 3, 1, 1).requires_grad_()
    bias = random(2, 1, 1, 32, device=device_name).detach().to(dtype).requires_grad_(learns_bias)
    inputs = [query, key, value, bias]
    given = random(2, 3, 32, 32, device=device_name).detach().to(dtype)

    fast = compiled(lambda q, k, v, b: attend(q, k, v, b * 0.5))
    with rp.torch.coverage() as coverage:
        result = checkpoint(fast, *inputs, use_reentrant=True) if reentrant else fast(*inputs)
        result.backward(given)
    assert not coverage.fallbacks
    assert "aten::sum" not in coverage.lowered
    kept = result != 0
    assert kept.float().mean().item() == pytest.approx(0.75, abs=0.03)

    wide = [x.detach().float().requires_grad_(x.requires_grad) for x in inputs]
    weights = (wide[0] @ wide[1].mT / math.sqrt(32) + wide[3] * 0.5).softmax(-1)
    expected = (weights * kept / 0.75) @ wide[2]
    expected.backward(given.float())
    assert_close(
        [result.detach().float(), *(x.grad.float() for x in inputs if x.requires_grad)],
        [expected.detach(), *(x.grad for x in wide if x.requires_grad)],
        2e-5 if dtype == torch.float32 else 3e-2,
    )


def test_attention_with_padding_and_dropout_is_planned_as_one_kernel_each_way(monkeypatch):
    calls = {}
    for op in (keyed.attention, keyed.attention_backward):

        def note(*args, op=op, lowering=LOWERINGS[op]):
            calls[op] = (lowering, args)
            return lowering(*args)

        monkeypatch.setitem(LOWERINGS, op, note)

    def function(x, is_token):
        bias = torch.where(is_token[:, None, None], 0, -math.inf).to(x.dtype)
        return attend(x, x * 2, x * 3, bias)

    x = random(2, 3, 16, 8).detach().bfloat16().requires_grad_()
    compiled(function)(x, torch.arange(16) < torch.tensor([[16], [5]])).sum().backward()

    gpu_like = rp.Device.open("cpu", plan_only=True)

    def stand_in(x):
        if not isinstance(x, rp.Tensor):
            return x
        return gpu_like.empty([x.layout.extent_bytes], dtype=rp.uint8).view(x.layout)

    plans = []
    for lowering, args in (calls[keyed.attention], calls[keyed.attention_backward]):
        given = list(map(stand_in, args))

        def body(lowering=lowering, given=given):
            results = lowering(*given)
            return results[:3] if isinstance(results, list) else [results]

        plans.append(gpu_like.record(body, fixed_body=True).plan([]).text())
    assert [" fused_attention " in plan for plan in plans] == [True, True]
    assert " fused_attention_gradient " in plans[1]
    # A mask that was made of booleans needs no search for huge numbers.
    assert not [plan for plan in plans if " less" in plan]


@pytest.mark.parametrize("is_learned", [False, True])
def test_inference_and_training_agree_on_whether_a_mask_is_learned(monkeypatch, is_learned):
    flags, lowering = [], LOWERINGS[keyed.attention]
    monkeypatch.setitem(
        LOWERINGS, keyed.attention, lambda *args: flags.append(args[-3]) or lowering(*args)
    )
    fast = compiled(lambda x, bias: attend(x, x, x, x.new_zeros(8) + bias.exp() * (x > 0)))
    for trains in (False, True):
        flags.clear()
        with torch.set_grad_enabled(trains):
            fast(random(1, 1, 8, 8), random(8).requires_grad_(is_learned))
        assert set(flags) == {is_learned}


def test_a_deterministic_checkpoint_agrees_on_a_mask_from_outside_the_graph(monkeypatch):
    flags, lowering = [], LOWERINGS[keyed.attention]
    monkeypatch.setitem(
        LOWERINGS, keyed.attention, lambda *args: flags.append(args[-3]) or lowering(*args)
    )
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    fast = compiled(lambda x, bias: attend(x, x, x, bias))
    checkpoint(lambda x: fast(x, x.sin()), random(1, 1, 8, 8), use_reentrant=True).sum().backward()
    assert set(flags) == {True}
