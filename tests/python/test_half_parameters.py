"""Parameters of 16 bits, which an optimizer updates as it would float32 ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reprise as rp

HALVES = [rp.bfloat16, rp.float16]


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(("kind", "options"), [(rp.Sgd, {"momentum": 0.9}), (rp.AdamW, {})])
def test_updates_too_small_for_the_dtype_add_up(device, dtype, kind, options):
    half = device.tensor(np.linspace(-2, 2, 67), dtype=dtype)
    first, master = half.numpy(), rp.cast(half, rp.float32)
    ours, exact = (kind([weight], rate=2e-5, **options) for weight in (half, master))

    @device.record
    def step(gradient):
        ours.step([gradient])
        exact.step([rp.cast(gradient, rp.float32)])

    gradient = device.tensor(np.linspace(1, 3, 67), dtype=dtype)
    for _ in range(300):
        step(gradient)
    assert (half.numpy() != first).mean() > 0.5
    assert_array_equal(half, rp.cast(master, dtype))


@pytest.mark.parametrize("dtype", HALVES)
def test_a_write_from_outside_takes_effect_and_a_checkpoint_keeps_the_rest(cpu, dtype, tmp_path):
    weight = cpu.tensor([1000.0], dtype=dtype)
    optimizer = rp.Sgd([weight], rate=1)
    state = {"weight": weight} | optimizer.state()
    optimizer.step([cpu.tensor([0.125])])
    assert weight.item() == 1000
    rp.save_checkpoint(tmp_path / "run", state)

    weight.upload([0.5])
    optimizer.step([cpu.tensor([0.25])])
    assert weight.item() == 0.25

    rp.load_checkpoint(tmp_path / "run", state)
    optimizer.step([cpu.tensor([999.75])])
    assert weight.item() == 0.125


def network(model):
    embed = rp.Embedding(model, "embed", 9, 4)
    layers = [
        rp.Conv1d(model, "conv", 5, 4, 1),
        rp.GroupNorm(model, "group", 2, 4),
        rp.ConvTranspose1d(model, "back", 4, 3, 1),
        rp.LayerNorm(model, "norm", 4),
        rp.RmsNorm(model, "rms", 4),
        rp.Linear(model, "head", 4, 6),
    ]
    batch_norm = rp.BatchNorm(model, "batch", 5)

    def forward(tokens):
        x = batch_norm(embed(tokens), rp.Mode.training)
        for layer in layers:
            x = layer(x)
        return rp.mean(rp.cast(x, rp.float32) ** 2)

    return forward


@pytest.mark.parametrize("autocast", [rp.float32, rp.bfloat16])
@pytest.mark.parametrize("dtype", HALVES)
def test_every_layer_trains_as_in_float32(device, dtype, autocast):
    tokens = device.tensor(np.arange(35).reshape(7, 5) ** 2 % 9)

    def losses(dtype):
        device.seed(1)
        model = rp.Module(device, dtype=dtype)
        forward = network(model.child("net"))
        assert {parameter.dtype for parameter in model.parameters()} == {dtype}
        optimizer = rp.Sgd(model.parameters(), rate=0.2, clip_norm=1)

        @device.record
        def step():
            with rp.Autocast(autocast):
                loss = forward(tokens)
            optimizer.step(rp.gradients(loss, model.parameters()))
            return loss

        return [step().item() for _ in range(4)]

    exact = losses(rp.float32)
    assert exact[-1] < 0.7 * exact[0]
    assert_allclose(losses(dtype), exact, rtol=0.05)


def test_a_float32_run_resumes_in_16_bits(cpu, tmp_path):
    wide, half = cpu.tensor([3.0]), cpu.tensor([0.0], dtype=rp.bfloat16)
    first = rp.Sgd([wide], rate=1, momentum=0.5)
    first.step([cpu.tensor([1.0])])
    rp.save_checkpoint(tmp_path / "run", {"weight": wide} | first.state())
    del first
    second = rp.Sgd([half], rate=1, momentum=0.5)
    rp.load_checkpoint(tmp_path / "run", {"weight": half} | second.state())
    second.step([cpu.tensor([1.0])])
    assert half.item() == 0.5


def test_a_part_of_a_model_has_its_own_dtype(cpu):
    model = rp.Module(cpu, dtype=rp.bfloat16)
    model.with_dtype(rp.float32).child("exact").parameter("gain", [1])
    model.parameter("weight", [1])
    dtypes = {name: tensor.dtype for name, tensor in model.tensors().items()}
    assert dtypes == {"exact.gain": rp.float32, "weight": rp.bfloat16}
    with pytest.raises(rp.InvalidArgument, match="floating, not int32"):
        model.with_dtype(rp.int32)
