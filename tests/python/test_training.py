"""Layers, optimizers and checkpoints, against PyTorch with the same options."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

import reprise as rp

CONV = {"stride": 3, "padding": 1, "dilation": 2, "groups": 2}
LAYERS = [
    ("Linear", (6, 5), {"bias": False}, nn.Linear(6, 5, bias=False)),
    ("Conv1d", (4, 6, 3), CONV, nn.Conv1d(4, 6, 3, **CONV)),
    ("Conv2d", (4, 6, (3, 2)), CONV, nn.Conv2d(4, 6, (3, 2), **CONV)),
    ("ConvTranspose1d", (4, 6, 3), {"bias": False}, nn.ConvTranspose1d(4, 6, 3, bias=False)),
    (
        "ConvTranspose2d",
        (4, 6, 3),
        {"output_padding": (1, 2), **CONV},
        nn.ConvTranspose2d(4, 6, 3, output_padding=(1, 2), **CONV),
    ),
    ("Embedding", (9, 3), {}, nn.Embedding(9, 3)),
    ("LayerNorm", (6,), {"epsilon": 0.5, "bias": False}, nn.LayerNorm(6, 0.5, bias=False)),
    ("RmsNorm", (6,), {"epsilon": 0.5}, nn.RMSNorm(6, 0.5)),
    ("GroupNorm", (2, 4), {"epsilon": 0.5}, nn.GroupNorm(2, 4, 0.5)),
    ("BatchNorm", (4,), {"epsilon": 0.5, "momentum": 0.3}, nn.BatchNorm2d(4, 0.5, 0.3)),
]


@pytest.mark.parametrize(
    ("kind", "sizes", "options", "theirs"), LAYERS, ids=[row[0] for row in LAYERS]
)
def test_a_layer_agrees_with_pytorch(device, kind, sizes, options, theirs):
    model = rp.Module(device)
    layer = getattr(rp, kind)(model, "layer", *sizes, **options)
    state = {name: theirs.state_dict()[name[6:]] for name in model.tensors()}
    for name, tensor in model.tensors().items():
        tensor.upload(state[name])
    assert len(layer.parameters()) == len(list(theirs.parameters()))
    assert (layer.bias is None) == (getattr(theirs, "bias", None) is None)

    x = torch.arange(336.0).sin().reshape([2, 4, -1] if "1d" in kind else [2, 4, 7, 6])
    if kind == "Embedding":
        x = (x.abs() * 8).long()
    mode = [rp.Mode.training] if kind == "BatchNorm" else []
    assert_allclose(layer(device.tensor(x), *mode), theirs(x).detach(), atol=1e-4)
    for name, tensor in model.tensors().items():
        assert_allclose(tensor, state[name], atol=1e-5)


def test_a_module_names_ties_and_freezes_its_tensors(cpu):
    model = rp.Module(cpu)
    block = model.child("block")
    gain = block.parameter("gain", [2])
    block.buffer("count", [])
    model.tie("same", gain)
    head = rp.Linear(model, "head", inputs=2, outputs=3)
    assert list(model.tensors()) == [
        "block.count",
        "block.gain",
        "head.bias",
        "head.weight",
        "same",
    ]
    block.set_frozen(True)
    assert [tensor.data() for tensor in model.parameters()] == [
        head.weight.data(),
        head.bias.data(),
    ]
    assert rp.Linear(cpu, "alone", 2, 3).weight.device == model.device


SGD = {"momentum": 0.8, "weight_decay": 0.1}


@pytest.mark.parametrize(
    ("kind", "options", "their_kind", "their_options"),
    [
        (rp.Sgd, {"dampening": 0.3, **SGD}, torch.optim.SGD, {"dampening": 0.3, **SGD}),
        (rp.Sgd, {"nesterov": True, **SGD}, torch.optim.SGD, {"nesterov": True, **SGD}),
        (
            rp.AdamW,
            {"beta1": 0.5, "beta2": 0.7, "epsilon": 0.1, "weight_decay": 0.2},
            torch.optim.AdamW,
            {"betas": (0.5, 0.7), "eps": 0.1, "weight_decay": 0.2},
        ),
    ],
)
def test_a_recorded_optimizer_agrees_with_pytorch(device, kind, options, their_kind, their_options):
    ours = [rp.parameter(device, name, [2]) for name in "ab"]
    theirs = [torch.zeros(2, requires_grad=True) for _ in ours]
    groups = [rp.ParameterGroup(ours[:1]), rp.ParameterGroup(ours[1:], rate=0.3, weight_decay=0)]
    optimizer = kind(groups, rate=0.1, clip_norm=1.5, **options)
    their_groups = [{"params": theirs[:1]}, {"params": theirs[1:], "lr": 0.3, "weight_decay": 0}]
    their_optimizer = their_kind(their_groups, lr=0.1, **their_options)

    @device.record
    def step():
        optimizer.step(
            rp.gradients(rp.sum((ours[0] + 2 * ours[1] - 1) ** 2), optimizer.parameters())
        )

    for _ in range(3):
        step()
        their_optimizer.zero_grad()
        ((theirs[0] + 2 * theirs[1] - 1) ** 2).sum().backward()
        norm = nn.utils.clip_grad_norm_(theirs, 1.5)
        their_optimizer.step()
        assert optimizer.gradient_norm().item() == pytest.approx(norm.item(), rel=1e-4)
    assert_allclose(rp.stack(ours), torch.stack(theirs).detach(), rtol=1e-4)


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        (rp.constant_schedule(2), [0.5, 1, 1, 1]),
        (rp.linear_schedule(total_steps=2, final_factor=0.5), [1, 0.75, 0.5, 0.5]),
        (rp.cosine_schedule(total_steps=3), [1, 0.75, 0.25, 0]),
        (rp.step_schedule(period=2, factor=0.5), [1, 1, 0.5, 0.5]),
        (lambda step: step + 1, [1, 2, 3, 4]),
    ],
)
def test_a_schedule_goes_on_in_replay(device, schedule, factors):
    weight = rp.parameter(device, "weight", [])
    optimizer = rp.Sgd([weight], schedule=schedule)
    optimizer.set_rate(1)
    step = device.record(lambda: optimizer.step(rp.gradients(-weight, [weight])))
    readback = rp.Readback(device)
    for _ in factors:
        step()
        readback.add(weight)
    assert_allclose(readback.take_arrived() + readback.take_all(), np.cumsum(factors), rtol=1e-5)


def test_a_schedule_must_give_a_tensor(cpu):
    weight = rp.parameter(cpu, "weight", [])
    with pytest.raises(TypeError, match="schedule must return a tensor"):
        rp.Sgd([weight], schedule=lambda _: 0.5).step([cpu.zeros([])])


def test_gradients_are_scaled_and_accumulated(device):
    weight = rp.parameter(device, "weight", [])
    scaling = rp.LossScaling(initial_scale=8, growth_factor=4, growth_interval=1)
    optimizer = rp.Sgd([weight], accumulation_steps=2, loss_scaling=scaling)
    optimizer.set_group_rate(0, 1)
    for slope in (1, 3):
        optimizer.step(rp.gradients(optimizer.scale_loss(weight * slope), [weight]))
    assert (weight.item(), optimizer.loss_scale().item()) == (-2, 32)


def test_a_checkpoint_resumes_a_run(device_name, tmp_path):
    device = rp.Device.open(device_name, deterministic=True)
    model = rp.Module(device)
    layer = rp.Linear(model, "layer", 4, 2)
    optimizer = rp.AdamW(model.parameters())
    state = model.tensors() | optimizer.state() | rp.random_state(device)

    @device.record
    def step():
        loss = rp.sum(layer(rp.dropout(rp.full(device, [3, 4], 1))) ** 2)
        optimizer.step(rp.gradients(loss, model.parameters()))
        return loss

    step()
    path = tmp_path / "run.safetensors"
    rp.save_checkpoint(path, state, metadata={"step": "1"})
    losses = [step().item() for _ in range(2)]
    assert rp.load_checkpoint(path, state) == {"step": "1"}
    assert [step().item() for _ in range(2)] == losses
    assert rp.read_checkpoint(str(path), device).keys() == state.keys()
    with pytest.raises(rp.FileError):
        rp.load_checkpoint(path, model.tensors(), allow_extra=False)


def test_a_bad_index_leaves_weights_to_go_on_from(device):
    table = rp.parameter(device, "table", [3, 1])
    optimizer = rp.Sgd([table], rate=1, momentum=0.5)
    step = device.record(
        lambda rows: optimizer.step(rp.gradients(rp.sum(rp.embedding(rows, table) + 1), [table]))
    )
    step(device.tensor([0, 7]))
    with pytest.raises(rp.IndexOutOfRange, match="index 7"):
        device.wait()
    step(device.tensor([1, 2]))
    assert_allclose(table, [[0], [-1], [-1]])


def test_a_union_of_two_states_resumes_both(device, tmp_path):
    def make(name):
        return rp.Sgd([rp.parameter(device, name, [])], schedule=rp.constant_schedule(0))

    first, second = make("first"), make("second")
    first.set_rate(2)
    second.set_rate(4)
    rp.save_checkpoint(tmp_path / "run", first.state() | second.state())
    second, first = make("second"), make("first")
    rp.load_checkpoint(tmp_path / "run", {**second.state(), **first.state()})
    assert [each.state()["optimizer.rate.0"].item() for each in (first, second)] == [2, 4]


def test_a_load_loses_nothing_unless_it_is_allowed_to(cpu, tmp_path):
    path = tmp_path / "run"
    rp.save_checkpoint(path, {"large": cpu.tensor([7e4]), "other": cpu.zeros([1])})
    tensors = {"large": cpu.zeros([1], dtype=rp.float16)}
    with pytest.raises(rp.FileError, match=r"other.*allow_extra"):
        rp.load_checkpoint(path, tensors, allow_overflow=True)
    with pytest.raises(rp.FileError, match=r"large.*allow_overflow"):
        rp.load_checkpoint(path, tensors, allow_extra=True)
    rp.load_checkpoint(path, tensors, allow_extra=True, allow_overflow=True)
    assert tensors["large"].item() == np.inf


def test_total_norm_is_that_of_all_elements(device):
    arrays = [np.linspace(-3, 5, count, dtype=np.float32) for count in (1, 7, 70_001)]
    tensors = [device.tensor(array) for array in arrays]
    tensors[1] = rp.cast(tensors[1], rp.bfloat16)
    assert rp.total_norm(tensors).item() == pytest.approx(np.linalg.norm(np.hstack(arrays)), 1e-5)
    with pytest.raises(rp.InvalidArgument, match="no tensors"):
        rp.total_norm([])


def test_an_update_by_hand_can_skip_a_bad_batch(device):
    weight = device.tensor(np.ones(3, np.float32))

    @device.record
    def step(indices):
        new = weight + rp.gather(weight, 0, indices)
        rp.assign(weight, rp.where(rp.bad_index_flag(device) > 0, weight, new))

    with pytest.raises(rp.IndexOutOfRange):
        step(device.tensor(np.array([0, 1, 3])))
        device.wait()
    step(device.tensor(np.array([0, 1, 2])))
    assert weight.tolist() == [2, 2, 2]


def test_the_shards_that_transformers_saves_load_through_their_index(device, tmp_path):
    from transformers import LlamaConfig, LlamaModel

    sizes = {"hidden_size": 8, "intermediate_size": 12, "num_attention_heads": 2}
    theirs = LlamaModel(LlamaConfig(vocab_size=11, num_hidden_layers=2, **sizes))
    theirs.save_pretrained(tmp_path, max_shard_size=2000)
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    ours = {name: device.zeros(value.shape) for name, value in theirs.state_dict().items()}
    rp.load_checkpoint(tmp_path / "model.safetensors.index.json", ours, allow_extra=False)
    for name, value in theirs.state_dict().items():
        assert_allclose(ours[name], value, rtol=0)
