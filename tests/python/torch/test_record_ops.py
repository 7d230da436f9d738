"""Writes, views and ops that Reprise lacks, inside a recorded step."""

import copy
import io
import itertools
import sys
import time
from types import SimpleNamespace

import pytest
import torch
from against_eager import assert_close, fallback_ops
from recorded_twin import Twins, batch, training
from torch.jit._script import script  # PyTorch 2.16 has dropped its public name.

import reprise as rp
import reprise.torch
from reprise.torch import _progress


def through_views(x):
    y = x * 1
    row, flat = y[1], y.view(-1)
    y[:, ::2] += 1
    flat[3:5].mul_(2)
    y.t()[0].zero_()
    y.diagonal().sub_(row[:4])
    y.unsqueeze(0).permute(2, 0, 1)[1:3].fill_(7)
    y.unfold(1, 2, 3)[0].neg_()
    return y, row * 1, flat.sum()


def changed_forms(x):
    y = x.clone()
    y.unsqueeze_(0).transpose_(1, 2).squeeze_(0)
    total = torch.empty(0, device=x.device)
    torch.add(y, 1, out=total)
    torch.mul(total, total, out=y)
    return y, total.to(torch.int64).div_(2, rounding_mode="floor")


def in_lists(x):
    parts = [x[0] * 1, x[1] * 1]
    torch._foreach_addcmul_(parts, parts, parts, [1.0, 2.0])
    return torch._foreach_norm(parts), torch._foreach_maximum(parts, 0.5)


@torch.library.custom_op("reprise_tests::accumulate", mutates_args=["total"])
def accumulate(total: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    total += x.sum(0)
    return x.flip(0)


accumulate.register_fake(lambda total, x: torch.empty_like(x))


def with_custom_op(x):
    totals = torch.ones(2, x.shape[1], device=x.device)
    return accumulate(totals[1], x * 2) + totals[1], totals


def with_sizes_from_data(x):
    chosen = x[x > 0]
    return chosen.square().sum() / len(x), torch.nonzero(x[:, 0] > 0), x * x.max().item()


FUNCTIONS = [through_views, changed_forms, in_lists, with_custom_op, with_sizes_from_data]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_function_gives_eagers_results_at_any_size(device_name, function):
    twins = Twins(lambda: SimpleNamespace(step=function))
    for rows in (4, 4, 5, 7, 4):
        twins(torch.randn(rows, 6, device=device_name)[:, : 4 if function is through_views else 6])


def test_an_op_that_reprise_lacks_is_a_timed_node(device_name):
    def make():
        side = training(device_name)
        side.model[1].forward = lambda x: torch.fft.rfft(x, 30).abs()
        return side

    twins = Twins(make)
    twins(*batch(device_name))
    with reprise.torch.profile() as profile:
        for _ in range(4):
            twins.recorded(*batch(device_name))
    assert "aten::_fft_r2c" in fallback_ops(profile.coverage)
    names = {node.name for node in profile.report().nodes}
    assert "1/aten::_fft_r2c" in names
    assert any(name.startswith("optimizer/") for name in names)
    assert twins.recorded.trace_count == 1


def test_a_triton_kernel_is_a_node(device_name, monkeypatch):
    triton = pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", str(int(device_name == "cpu")))
    monkeypatch.setitem(globals(), "tl", tl := triton.language)

    @triton.jit
    def double(source, target, count, block: tl.constexpr = 16):
        at = tl.program_id(0) * block + tl.arange(0, block)
        tl.store(target + at, 2 * tl.load(source + at, at < count), at < count)

    times = itertools.cycle([[2.0], [1.0]])
    configs = [triton.Config({"block": size}) for size in (32, 8)]
    tuned = triton.autotune(configs, [], do_bench=lambda *_, **__: next(times))(double)
    guessed = triton.heuristics({"block": lambda given: 4 if given["count"] < 500 else 64})(double)

    def step(x):
        def grid(meta):
            return (triton.cdiv(len(x), meta["block"]),)

        y = torch.zeros(4, len(x), device=x.device)
        double[(triton.cdiv(len(x), 16),)](x + 1, y[0], len(x), block=16)
        for row, kernel in enumerate([double, tuned, guessed], 1):
            kernel[grid](x, y[row], len(x))
        return y.sum(0)

    twins = Twins(lambda: SimpleNamespace(step=step))
    with reprise.torch.coverage() as covered:
        for count in (20, 20, 33, 47, 100):
            twins(torch.randn(count, device=device_name))
    assert "triton::double" in fallback_ops(covered)
    assert twins.recorded.trace_count == 2


def test_an_op_that_pytorch_cannot_trace_with_symbols_is_traced_for_each_size(device_name):
    def step(x):
        x = x.detach().requires_grad_()
        labels = torch.zeros(len(x), dtype=torch.long, device=x.device)
        loss = torch.nn.functional.multi_margin_loss(x, labels)
        return torch.autograd.grad(loss, x)

    twins = Twins(lambda: SimpleNamespace(step=step))
    for rows in (4, 5, 4):
        twins(torch.randn(rows, 6, device=device_name))


@pytest.fixture
def cpu_fuser():
    could, needed_llvm = torch._C._jit_can_fuse_on_cpu(), torch._C._jit_get_te_must_use_llvm_cpu()
    torch._C._jit_override_can_fuse_on_cpu(True)
    torch._C._jit_set_te_must_use_llvm_cpu(False)
    yield
    torch._C._jit_override_can_fuse_on_cpu(could)
    torch._C._jit_set_te_must_use_llvm_cpu(needed_llvm)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.usefixtures("cpu_fuser")
def test_a_scripted_function_is_traced_after_it_was_fused(device_name):
    @script
    def gated(x):
        return (x * 2 + 1).relu() * x

    twins = Twins(lambda: SimpleNamespace(step=lambda x: gated(x) + 1))
    for _ in range(4):
        twins.eager.step(torch.randn(40, device=device_name))
    for count in (40, 50, 60):
        twins(torch.randn(count, device=device_name))
    assert twins.recorded.trace_count == 2


def test_a_custom_op_without_a_shape_says_what_it_needs():
    library = torch.library.Library("reprise_tests", "FRAGMENT")
    library.define("shapeless(Tensor x) -> Tensor")
    library.impl("shapeless", torch.neg, "CPU")
    step = reprise.torch.record(lambda x: torch.ops.reprise_tests.shapeless(x) + 1)
    with pytest.raises(rp.InvalidState, match=r"shapeless.*test_record_ops.py:\d+.*register_fake"):
        step(torch.ones(3))


@pytest.mark.parametrize("kind", ["indices", "offset", "slice", "number"])
def test_a_cache_is_written_and_read_at_any_offset_by_one_plan(device_name, kind):
    def make():
        cache = torch.zeros(2, 40, 4, device=device_name)

        def step(x, at):
            if kind == "indices":
                cache.index_copy_(1, at[None], x[:, None])
            elif kind == "slice":
                cache[..., at : at + 1, :].add_(x[:, None])
                x = cache.narrow(1, at, 1)[:, 0]
            else:
                cache[:, at] = x
            seen = torch.arange(40, device=device_name) <= at
            scores = (cache @ x[:, :, None])[..., 0].masked_fill(~seen, -torch.inf)
            return scores.softmax(1)[:, None] @ cache

        return SimpleNamespace(step=step)

    twins = Twins(make)
    with reprise.torch.coverage() as covered:
        for at in range(40):
            place = at if kind == "number" else torch.tensor(at, device=device_name)
            twins(torch.randn(2, 4, device=device_name), place)
    assert covered.programs == twins.recorded.trace_count == (2 if kind == "number" else 1)
    assert not covered.fallbacks


def test_eager_errors_are_raised():
    for function in (
        lambda x: x.long().mul_(0.5),
        lambda x: x[:1].clone().add_(x),
        lambda x: x[:1].expand(3).add_(1),
    ):
        with pytest.raises(RuntimeError):
            reprise.torch.record(function)(torch.ones(3))
    with pytest.raises(rp.InvalidArgument, match="takes a function"):
        reprise.torch.record(3)


def test_recorded_and_compiled_functions_nest_and_a_method_can_be_recorded(device_name):
    inner = reprise.torch.record(torch.compile(torch.sin, backend=reprise.torch.backend))

    class Owner:
        factor = 2.0

        @reprise.torch.record
        def step(self, x):
            return inner(x) * self.factor

    x, other = torch.randn(5, device=device_name), Owner()
    other.factor = 3.0
    with torch.inference_mode():
        assert_close([Owner().step(x), other.step(x)], [2 * x.sin(), 3 * x.sin()])
    assert_close(other.step(x), 3 * x.sin())
    assert inner.trace_count == 0


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_slow_first_step_shows_on_a_terminal(monkeypatch, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(_progress, "QUIET_SECONDS", 0)
    reprise.torch.record(lambda x: time.sleep(0.3) or x + 1)(torch.ones(1))
    assert ("tracing the step" in screen.getvalue()) == is_terminal
    assert screen.getvalue().endswith("\r\x1b[K") == is_terminal


def test_a_deep_copy_in_the_step_has_the_values_of_its_call(device_name):
    state = {"total": torch.zeros(3, device=device_name)}

    @reprise.torch.record
    def step():
        before = copy.deepcopy(state)
        state["total"].add_(1)
        return before["total"]

    assert [step().tolist() for _ in range(3)] == [[0] * 3, [1] * 3, [2] * 3]


@pytest.mark.parametrize("kind", [torch.nn.LSTM, torch.nn.GRU])
def test_a_recurrent_layer_trains(device_name, kind):
    def make():
        model = kind(6, 5, num_layers=2, bidirectional=True).to(device_name)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)

        def step(x):
            optimizer.zero_grad()
            model(x)[0].square().mean().backward()
            optimizer.step()

        return SimpleNamespace(model=model, step=step)

    twins = Twins(make, 1e-3)
    for _ in range(2):
        twins(torch.randn(4, 3, 6).to(device_name))


@pytest.mark.parametrize("kind", [torch.nn.LSTMCell, torch.nn.GRUCell])
@pytest.mark.parametrize("bias", [True, False])
def test_a_recurrent_cell_runs_in_reprise(device_name, kind, bias):
    def make():
        model = kind(6, 5, bias).to(device_name)
        optimizer = torch.optim.SGD(model.parameters(), 0.5)

        def step(x):
            optimizer.zero_grad()
            state = model(x, model(x))
            (state[0] * state[1]).sum().backward()
            optimizer.step()

        return SimpleNamespace(model=model, step=step)

    twins = Twins(make, 1e-3)
    with reprise.torch.coverage() as covered:
        for rows in (4, 5, 7):
            twins(torch.randn(rows, 6).to(device_name))
    assert not covered.fallbacks


def test_equal_masks_select_as_many_and_others_do_not(device_name):
    def make():
        side = training(device_name)

        def step(x, labels):
            labels, counts = labels.clone(), side.counts.copy_(x[:3, 0])
            loss = torch.nn.functional.cross_entropy(side.model(x)[labels > 0], labels[labels > 0])
            loss.backward()
            side.optimizer.step()
            side.optimizer.zero_grad()
            before = counts[counts > 0]
            counts.neg_()
            return loss.detach(), before, counts[counts > 0], x[x[:, 0] > 0], x[x[:, 1] > 0]

        side.counts, side.step = torch.zeros(3, device=device_name), step
        return side

    twins = Twins(make)
    for rows in (8, 8, 9, 12, 17):
        twins(*batch(device_name, rows))


def test_the_cpu_may_be_named_with_an_index():
    weight = torch.ones(2)
    assert reprise.torch.record(lambda x: x.to("cpu:0") + weight)(weight * 2).tolist() == [3, 3]
