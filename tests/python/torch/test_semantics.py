"""A compiled function behaves as the eager one does, beyond the values of one call."""

import copy
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest
import torch
from against_eager import (
    EAGER_DRAWS,
    assert_close,
    check_function,
    check_training,
    compiled,
    fallback_ops,
    random,
    results_and_gradients,
)
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn import functional as fn
from torch.utils.checkpoint import checkpoint

import reprise as rp
from reprise.torch._backend import MAX_STEPS


def network(device_name: str, dropout: float = 0) -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout2d(dropout), nn.Flatten()),
        *(nn.Linear(72, 16), nn.LayerNorm(16), nn.Dropout(dropout), nn.GELU(), nn.Linear(16, 4)),
    ).to(device_name)


def images(device_name: str, count: int = 4) -> Tensor:
    return torch.randn(count, 3, 5, 5, device=device_name)


def square_loss(model: Any, batch: Tensor) -> Tensor:
    loss: Tensor = model(batch).float().square().mean()
    return loss


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_outputs_of_one_call_survive_the_next(device_name: str, mode: Any) -> None:
    model = network(device_name).eval()
    fast = compiled(model)
    # More than a program keeps replays for, so that it has to copy some.
    batches = [images(device_name) for _ in range(20)]
    with mode():
        assert_close([fast(batch) for batch in batches], [model(batch) for batch in batches])


def test_two_forwards_come_before_one_backward(device_name: str) -> None:
    def loss_of(model: Any, batch: Tensor) -> Tensor:
        return square_loss(model, batch) * square_loss(model, batch.flip(2) * 2)

    check_training(network(device_name), loss_of, [images(device_name), images(device_name)])


def test_a_retained_graph_gives_its_gradients_twice(device_name: str) -> None:
    x = random(4, 5, device=device_name)
    fast = compiled(lambda x: (x @ x.T).tanh().sum())
    expected = torch.autograd.grad((x @ x.T).tanh().sum(), x)
    # PyTorch compiles the backward graph at its first use, which here does not retain it.
    assert_close(torch.autograd.grad(fast(x), x), expected)
    loss = fast(x)
    for _ in range(2):
        assert_close(torch.autograd.grad(loss, x, retain_graph=True), expected)


def test_the_batch_size_changes_more_often_than_plans_are_kept(device_name: str) -> None:
    sizes = [4, *range(2, MAX_STEPS + 3), 2]
    coverage = check_training(
        network(device_name), square_loss, [images(device_name, n) for n in sizes]
    )
    assert not coverage.fallbacks


def test_every_size_and_number_may_be_symbolic(device_name: str) -> None:
    def function(x: Tensor, count: int, scale: float) -> Any:
        return (x[:, :count].reshape(-1) * scale + x.shape[0]).cumsum(0), x.shape[1] * 2

    fast = compiled(function, dynamic=True)
    for rows, count, scale in [(3, 2, 0.5), (3, 4, 0.5), (5, 4, 2.0)]:
        x = random(rows, 9, device=device_name)[:, 1:7].detach()
        assert_close(fast(x, count, scale), function(x, count, scale))


def test_ops_whose_sizes_depend_on_the_data_stay_in_pytorch(device_name: str) -> None:
    def function(x: Tensor) -> Tensor:
        return x.exp()[x > 0].sin().sum() * x

    assert "aten::sin" in fallback_ops(check_function(function, random(4, 5, device=device_name)))


def test_autocast_gives_eagers_dtypes_and_nearly_its_values(device_name: str) -> None:
    def loss_of(model: Any, batch: Tensor) -> Tensor:
        with torch.autocast(batch.device.type, torch.bfloat16):
            logits = model(batch)
            assert logits.dtype == torch.bfloat16
            return fn.cross_entropy(logits, torch.arange(4, device=batch.device))

    coverage = check_training(network(device_name), loss_of, [images(device_name)], tolerance=0.06)
    assert not coverage.fallbacks


def test_a_model_in_bfloat16_keeps_its_statistics_so(device_name: str) -> None:
    model = nn.BatchNorm2d(3).to(device_name, torch.bfloat16)
    coverage = check_training(model, square_loss, [images(device_name).bfloat16()], tolerance=0.03)
    assert not coverage.fallbacks


def test_buffers_move_in_training_and_serve_in_evaluation(device_name: str) -> None:
    model = network(device_name)
    twin = copy.deepcopy(model)
    fast = compiled(twin)
    for training in (True, True, False, True):
        batch = images(device_name)
        with torch.no_grad():
            assert_close(fast.train(training)(batch), model.train(training)(batch))
        assert_close(twin.state_dict(), model.state_dict())


def test_one_batch_norm_serves_twice_in_a_graph(device_name: str) -> None:
    norm = nn.BatchNorm2d(3)
    model = nn.Sequential(norm, nn.Softplus(), norm, nn.Softplus()).to(device_name)
    assert not check_training(
        model, square_loss, [images(device_name), images(device_name)]
    ).fallbacks


def test_dropout_can_draw_eagers_masks_from_the_seed(device_name: str) -> None:
    coverage = check_training(network(device_name, 0.4), square_loss, [images(device_name)] * 2, **EAGER_DRAWS)
    assert fallback_ops(coverage) == {"aten::bernoulli", "aten::native_dropout"}
    # The masks are drawn first, so they cut neither the forward nor the backward in two.
    assert coverage.programs == 2


def test_random_ops_keep_their_order_and_draw_anew(device_name: str) -> None:
    def function(x: Tensor) -> Any:
        return x.sigmoid().detach().bernoulli(), torch.randn_like(x.T * 2), fn.dropout(x.T.exp())

    x = random(6, 7, device=device_name)
    check_function(function, x, **EAGER_DRAWS)
    fast = compiled(function, **EAGER_DRAWS)
    assert not torch.equal(fast(x)[2], fast(x)[2])


def test_a_checkpoint_draws_its_mask_again(device_name: str) -> None:
    def function(x: Tensor) -> Any:
        def block(x: Tensor) -> Tensor:
            return fn.layer_norm(fn.dropout(x @ x.T), (6,)).tanh()

        return checkpoint(block, x, use_reentrant=False)

    check_function(function, random(6, 7, device=device_name), **EAGER_DRAWS)


def test_writes_to_inputs_are_seen_and_come_after_all_reads(device_name: str) -> None:
    def function(a: Tensor, b: Tensor, gaps: Tensor) -> Any:
        old, ranked = a.clone(), (a * 2).cummax(1).values + a
        a.copy_(b)
        b.copy_(old)
        gaps.add_(1)
        return old, ranked, a[0]

    outcomes = []
    for call in (compiled(function), function):
        a, b, wide = (random(3, n, device=device_name).detach()[:, :4].clone() for n in (4, 5, 6))
        results = call(a, b, wide[:, ::2])
        results[2].zero_()
        outcomes.append((results, a, b, wide))
    assert_close(*outcomes)


def test_gradients_see_a_buffer_as_it_was_before_it_was_written(device_name: str) -> None:
    def function(x: Tensor, queue: Tensor) -> Tensor:
        scores = x @ queue.clone() + x * queue.T.exp()
        queue.add_(x.detach())
        return scores

    outcomes = []
    for call in (compiled(function), function):
        inputs = [random(4, 4, device=device_name), torch.eye(4, device=device_name)]
        outcomes.append((results_and_gradients(call, inputs), inputs))
    assert_close(*outcomes)


def test_a_gradient_may_lack_memory_or_be_negated_by_a_flag(device_name: str) -> None:
    fast, x = compiled(torch.exp), random(1, device=device_name)
    assert torch.autograd.grad(fast(x).sgn(), x)[0].item() == 0
    minus_one = torch._neg_view(torch.ones_like(x))
    assert_close(torch.autograd.grad(fast(x), x, minus_one), -x.exp())


@pytest.mark.parametrize("saves_an_input", [False, True])
def test_gradients_of_gradients_are_not_dropped_in_silence(saves_an_input: bool) -> None:
    x = random(2, 3)
    loss = compiled(lambda x: x.cumsum(0).softmax(1)[0, 0] * (x.sum() if saves_an_input else 3))
    with pytest.raises(rp.InvalidState, match="create_graph"):
        torch.autograd.grad((loss(x) * x).square().sum(), x, create_graph=True)


def test_a_backward_pass_may_run_inside_the_forward_of_a_function() -> None:
    fast, x = compiled(torch.sin), random(3)

    class Slope(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any) -> Tensor:
            with torch.enable_grad():
                return torch.autograd.grad(fast(x).sum(), x)[0]

    assert_close(Slope.apply(), x.cos())


def test_the_tangent_of_a_dual_tensor_is_not_dropped_in_silence() -> None:
    with (
        forward_ad.dual_level(),
        pytest.raises((rp.InvalidArgument, RuntimeError), match="tangent"),
    ):
        compiled(torch.exp)(torch._make_dual(torch.ones(2), torch.ones(2), 0))


def test_an_offset_counts_from_the_start_of_an_inputs_memory(device_name: str) -> None:
    fast = compiled(lambda x: x.as_strided([2], [1], 0) * 2)
    halves = torch.arange(4, device=device_name).split(2)
    assert [fast(half).tolist() for half in halves] == [[0, 2], [0, 2]]


def test_outputs_share_memory_and_have_strides_as_in_eager(device_name: str) -> None:
    def function(x: Tensor, weight: Tensor) -> Any:
        y = fn.conv2d(x, weight)
        return y, y[0], y.clone(), x.mT, x.clone(), (x * 2).mT

    inputs = images(device_name), torch.randn(2, 3, 3, 3, device=device_name)
    outcomes = []
    for call in (compiled(function), function):
        results = call(*inputs)
        memories = [x.untyped_storage().data_ptr() for x in (*inputs, *results)]
        outcomes.append(
            (results, [x.stride() for x in results], list(map(memories.index, memories)))
        )
    assert_close(*outcomes)


def test_inputs_may_be_misaligned_broadcast_empty_or_the_same(device_name: str) -> None:
    def function(a: Tensor, b: Tensor) -> Tensor:
        return (a @ b.T).relu()

    fast = compiled(function)
    x = torch.randn(40, device=device_name)
    first, second = x[:12].view(3, 4), x[1:13].view(3, 4)
    for pair in [(first, second), (second, first), (x[:4].expand(3, 4), first), (first[:0], first)]:
        assert_close(fast(*pair), function(*pair))
    assert_close(fast(first, first), function(first, first))


def test_tensors_mapped_from_a_file_may_lie_at_odd_addresses() -> None:
    def function(x: Tensor, total: Tensor) -> Tensor:
        total += x
        return x * total

    x, total = (torch.frombuffer(bytearray(17), dtype=torch.float32, offset=1) for _ in range(2))
    x += 3
    with pytest.warns(UserWarning, match="not aligned"):
        assert compiled(function)(x, total).tolist() == [9] * 4
    assert total.tolist() == [3] * 4


# In training, PyTorch's tracing refuses such inputs unless they have one base.
@pytest.mark.parametrize(
    ("view", "trains"), [(lambda x: x, False), (lambda x: x, True), (Tensor.detach, False)]
)
def test_written_inputs_may_overlap_from_the_first_call(
    device_name: str, view: Any, trains: bool
) -> None:
    def function(a: Tensor, b: Tensor, weight: Tensor) -> Any:
        a.add_(1)
        b.mul_(2)
        return a, b.clone() * weight

    outcomes = []
    for call in (compiled(function), function):
        x = torch.arange(8.0, device=device_name)
        weight = random(4, device=device_name).requires_grad_(trains)
        pairs = [(view(x[:3]), view(x[i : i + 4])) for i in (2, 1, 4)]
        calls = [results_and_gradients(call, [*pair, weight]) for pair in pairs]
        outcomes.append((calls, x))
    assert_close(*outcomes)


def test_written_inputs_may_lie_side_by_side(device_name: str) -> None:
    x = torch.zeros(8, device=device_name)
    with rp.torch.coverage() as coverage:
        compiled(lambda a, b: (a.add_(1), b.add_(2)))(x[:4], x[4:])
    assert x.tolist() == [1] * 4 + [2] * 4
    assert not coverage.fallbacks


@pytest.mark.parametrize("read", [torch.exp, torch.lgamma], ids=["in Reprise", "in PyTorch"])
def test_a_write_to_inputs_that_come_to_overlap_is_an_error(device_name: str, read: Any) -> None:
    fast = compiled(lambda a, b: (a.add_(1), read(b)))
    x = torch.zeros(8, device=device_name)
    fast(x[:4].clone(), x[2:6].clone())
    with pytest.raises(rp.InvalidArgument, match="overlaps"):
        fast(x[:4], x[2:6])


def test_pytorchs_ops_run_between_reprises(device_name: str) -> None:
    def function(x: Tensor, weight: Tensor) -> Tensor:
        # The first result is saved with its channels last, and PyTorch takes a view of it.
        y = fn.conv2d(x, weight)
        return fn.conv2d(y.view(-1).double().sin().float().view_as(y).atan(), weight)

    x, weight = random(2, 3, 6, 6, device=device_name), random(3, 3, 2, 2, device=device_name)
    coverage = check_function(function, x, weight)
    assert coverage.lowered["aten::convolution"] == 2
    assert "aten::atan: Reprise has no such op" in str(coverage)
    assert "aten::sin: Reprise has no torch.float64" in str(coverage)


def test_saved_values_may_come_back_with_other_strides(device_name: str) -> None:
    def unpack(x: Tensor) -> Tensor:
        return x.mT.contiguous().mT if x.dim() > 1 else x

    def function(x: Tensor) -> Tensor:
        return (x @ x.T).softmax(1) @ x

    x = random(4, 5, device=device_name)
    fast = compiled(function)
    expected = results_and_gradients(function, [x])
    assert_close(results_and_gradients(fast, [x]), expected)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x, unpack):
        assert_close(results_and_gradients(fast, [x]), expected)


def test_threads_share_a_compiled_model(device_name: str) -> None:
    model = network(device_name).eval().requires_grad_(False)
    fast = compiled(model)
    batches = [images(device_name) for _ in range(40)]
    fast(batches[0])
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(fast, batches)), [model(batch) for batch in batches])


def test_work_is_ordered_on_the_current_stream(gpu_name: str) -> None:
    fast = compiled(lambda x: x * 2)
    x = torch.zeros(1024, device=gpu_name)
    for stream in (torch.cuda.current_stream(), torch.cuda.Stream()):
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            fast(x)
            torch.cuda._sleep(50_000_000)
            x += 1
            assert torch.equal(fast(x), x * 2)
