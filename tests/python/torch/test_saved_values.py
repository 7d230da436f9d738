"""One tensor carries the values that Reprise saves from a forward to a backward graph."""

import gc
import weakref
from collections import Counter
from typing import Any

import pytest
import torch
from against_eager import assert_close, check_function, compiled, random
from torch import Tensor
from torch.nn import functional
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

import reprise as rp
import reprise.torch
from reprise.torch import _private
from reprise.torch._devices import Settings, open_device


def layers(x: Tensor, weight: Tensor) -> Tensor:
    for _ in range(4):
        x = (x @ weight).tanh()
    return x.sum()


class ScaledInDouble(torch.autograd.Function):
    """Only its backward uses the factors, and in a dtype that Reprise lacks."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *factors: Tensor) -> Tensor:
        ctx.save_for_backward(*factors)
        return x * 2

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        first, second = (factor.double() for factor in ctx.saved_tensors)
        return gradient * (first * second).float(), None, None


def operands(device_name: str, rows: int = 3) -> list[Tensor]:
    return [random(rows, 5, device=device_name), random(5, 5, device=device_name)]


def saved_dtypes(loss: Any) -> list[torch.dtype]:
    return [x.dtype for x in loss.grad_fn.saved_tensors if x is not None]


@pytest.mark.parametrize("dynamic", [False, True])
def test_autograd_saves_one_block_beside_the_inputs(device_name: str, dynamic: bool) -> None:
    fast = compiled(layers, dynamic=dynamic)
    batches = [operands(device_name, rows) for rows in (3, 70 if dynamic else 3)]
    losses = [fast(*batch) for batch in batches]
    for loss, batch in zip(losses, batches, strict=True):
        # The padded copies of inputs are in the block too.
        assert saved_dtypes(loss) == [torch.uint8, *[torch.float32] * (0 if dynamic else 2)]
        assert_close(torch.autograd.grad(loss, batch), torch.autograd.grad(layers(*batch), batch))


def test_a_retained_graph_gives_its_gradients_again(device_name: str) -> None:
    batch = operands(device_name)
    loss = compiled(layers)(*batch)
    expected = torch.autograd.grad(layers(*batch), batch)
    for retains in (True, True, False):
        assert_close(torch.autograd.grad(loss, batch, retain_graph=retains), expected)
    with pytest.raises(RuntimeError, match="second time"):
        torch.autograd.grad(loss, batch)


def test_the_backward_pass_repeats_no_op_of_the_forward_pass(device_name: str) -> None:
    def function(x: Tensor) -> Tensor:
        y = functional.max_pool2d(functional.batch_norm(x, None, None, training=True), 2)
        return functional.scaled_dot_product_attention(y, y * 2, y * 3).sum()

    fast, x = compiled(function), random(2, 3, 32, 16, device=device_name)
    x = x.detach().bfloat16().requires_grad_()
    with reprise.torch.profile() as profile:
        for _ in range(4):
            fast(x).backward()
    ops = Counter(node.op for node in profile.report().nodes)
    assert ops["fused_attention"] == ops["fused_attention_gradient"] == 1
    assert ops["batch_norm_statistics"] == 1


def test_hooks_see_each_value_whenever_they_are_set(device_name: str) -> None:
    seen = []

    def pack(x: Tensor) -> Tensor:
        seen.append(x.dtype)
        return x.double()

    fast, batch = compiled(layers), operands(device_name)
    plain = fast(*batch)
    with torch.autograd.graph.saved_tensors_hooks(pack, Tensor.float):
        hooked = fast(*batch)
    assert seen == [torch.float32] * 6
    expected = torch.autograd.grad(layers(*batch), batch)
    for loss in (plain, hooked, checkpoint(fast, *batch, use_reentrant=False)):
        assert_close(torch.autograd.grad(loss, batch), expected)


def test_a_block_that_a_hook_replaces_is_not_read_as_a_value() -> None:
    loss = compiled(layers)(*operands("cpu"))
    loss.grad_fn._raw_saved_tensors[0].register_hooks(Tensor.clone, Tensor.clone)
    with pytest.raises(rp.InvalidState, match="saved_tensors_hooks"):
        loss.backward()


def test_one_tensor_carries_the_values_of_all_parts_of_a_forward_graph(device_name: str) -> None:
    def function(x: Tensor, weight: Tensor) -> Tensor:
        return layers(layers(x, weight).lgamma().expand(3, 5), weight)

    batch = operands(device_name)
    assert saved_dtypes(compiled(function)(*batch)).count(torch.uint8) == 1
    check_function(function, *batch)


def test_pytorchs_ops_can_read_a_value_in_a_block(device_name: str) -> None:
    def function(x: Tensor, weight: Tensor) -> Tensor:
        y = ((x @ weight).tanh() @ weight).detach()
        return layers(x, weight) + ScaledInDouble.apply(x, y, y @ weight.detach()).sum()

    check_function(function, *operands(device_name))


@pytest.mark.parametrize("dynamic", [False, True])
def test_tensor_subclasses_get_their_gradients(dynamic: bool) -> None:
    x, weight = operands("cpu")
    batch = [TwoTensor(x.detach(), x.detach() * 2).requires_grad_(), weight.detach()]
    outcomes = []
    for call in (compiled(layers, dynamic=dynamic), layers):
        (gradient,) = torch.autograd.grad(call(*batch), batch[0])
        outcomes.append((gradient.a, gradient.b))
    assert_close(*outcomes)


def test_compiled_autograd_finds_the_values_that_were_traced() -> None:
    batch = operands("cpu")
    with torch._dynamo.config.patch(compiled_autograd=True):
        compiled(lambda: layers(*batch).backward(), fullgraph=False)()
    assert_close(tuple(x.grad for x in batch), torch.autograd.grad(layers(*batch), batch))


def test_a_saved_view_of_an_output_does_not_keep_it_alive() -> None:
    class SavesAView(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor) -> Tensor:
            y = (x @ x).lgamma()
            ctx.save_for_backward(y.unfold(0, 3, 3))
            return y

        @staticmethod
        def backward(ctx: Any, gradient: Tensor) -> Tensor:
            return gradient @ ctx.saved_tensors[0][0]

    result = compiled(lambda x: SavesAView.apply(x))(random(3, 3))
    alive = weakref.ref(result)
    del result
    gc.collect()
    assert alive() is None


def test_an_input_is_saved_though_the_graph_ends_in_pytorch(device_name: str) -> None:
    check_function(lambda x, w: functional.linear(x.clone(), w).double(), *operands(device_name))


def test_a_clone_does_not_see_what_pytorch_writes_later(device_name: str) -> None:
    def function(x: Tensor, with_gaps: Tensor) -> Tensor:
        old = with_gaps.clone()
        with_gaps.add_(1)
        return (x * 3).lgamma() + old

    ones = torch.ones(4, 4, device=device_name)
    result = compiled(function)(ones, torch.zeros(4, 8, device=device_name)[:, :4])
    assert_close(result, (ones * 3).lgamma())


def test_an_image_that_autocast_has_copied_may_change_before_the_backward_pass(
    gpu_name: str,
) -> None:
    weight = random(64, 3, 7, 7, device=gpu_name)
    gradients = []
    for convolve in (compiled(functional.conv2d), functional.conv2d):
        image = torch.linspace(0, 1, 6 * 3 * 128 * 128, device=gpu_name).view(6, 3, 128, 128)
        with torch.autocast("cuda", torch.bfloat16):
            result = convolve(image, weight, None, 2, 3)
        image.zero_()
        gradients += torch.autograd.grad(result, weight, torch.ones_like(result))
    torch.testing.assert_close(*gradients, rtol=0.02, atol=0)


def test_a_saved_value_may_come_back_in_another_dtype_and_on_the_cpu(device_name: str) -> None:
    batch = operands(device_name)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x.double().cpu(), lambda x: x):
        loss = compiled(layers)(*batch)
    assert_close(torch.autograd.grad(loss, batch), torch.autograd.grad(layers(*batch), batch))


def test_a_saved_weight_that_has_shrunk_is_refused(device_name: str) -> None:
    x, weight = operands(device_name)
    loss = compiled(layers)(x, weight)
    weight.data = weight.data[:1].clone()
    with pytest.raises(rp.InvalidArgument, match=r"traced .* but it is \[1, 5\]"):
        torch.autograd.grad(loss, x)


def test_ops_with_effects_run_in_both_passes(device_name: str, capfd: Any) -> None:
    class Noisy(torch.autograd.Function):
        @staticmethod
        def forward(_: Any, x: Tensor) -> Tensor:
            torch.ops.aten._print("there")
            return x * 2

        @staticmethod
        def backward(_: Any, gradient: Tensor) -> Tensor:
            torch.ops.aten._print("back")
            return gradient * 2

    check_function(lambda x, w: layers(Noisy.apply(x @ w), w), *operands(device_name))
    assert capfd.readouterr().out.split() == ["there", "back"] * 2


def test_saved_memory_goes_with_the_compiled_code(monkeypatch: pytest.MonkeyPatch) -> None:
    made = []

    def allocate(*form: Any, original: Any = _private.empty_strided_cpu) -> Tensor:
        made.append(weakref.ref(memory := original(*form)))
        return memory

    monkeypatch.setattr(_private, "empty_strided_cpu", allocate)
    fast = compiled(layers)
    losses = [fast(*operands("cpu")) for _ in range(4)]
    assert sum(alive() is not None for alive in made) >= 8
    del losses, fast
    torch.compiler.reset()
    gc.collect()
    assert not any(alive() is not None for alive in made)


def test_a_mask_that_planning_evaluates_leaves_no_memory_behind(device_name: str) -> None:
    def attend(x: Tensor) -> Tensor:
        places = torch.arange(x.shape[2], device=x.device)
        return functional.scaled_dot_product_attention(x, x, x, places[:, None] >= places)

    x = random(2, 2, 2048, 16, device=device_name).bfloat16()
    device = open_device(Settings.current(x.device, ["matmul"]))
    compiled(attend)(x)
    assert device.memory().pool_bytes < 8 << 20
