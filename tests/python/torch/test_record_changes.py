"""Nothing that a recorded step reads is frozen, and nothing that it changes is lost."""

import collections
import dataclasses
import functools
from types import SimpleNamespace

import pytest
import torch
from against_eager import assert_close
from recorded_twin import Twins, batch, classifier, training
from torch import nn
from transformers import BatchEncoding
from transformers.modeling_outputs import CausalLMOutput

import reprise as rp
import reprise.torch
from reprise.torch._record import code_starts


class Tunable(nn.Module):
    def __init__(self, device):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 3))
        self.scaling = {"default": {"factor": 1.0}}
        self.register_buffer("shift", torch.zeros(3))
        self.to(device)

    def forward(self, x):
        factor = self.scaling["default"]["factor"]
        factor = factor if isinstance(factor, float) else 0
        return self.layers(x) * factor + self.shift + getattr(self, "late" + "_bias", 0)


def replace_weight(side):
    layer = side.model.layers[0]
    layer.weight = nn.Parameter(torch.randn(6, 6).to(layer.weight))
    side.optimizer.add_param_group({"params": [layer.weight], "lr": 0.5})


def assign_data(side):
    side.model.layers[3].weight.data = torch.randn(3, 6).to(side.model.shift)


CHANGES = {
    "eval": lambda side: side.model.eval(),
    "a number": lambda side: setattr(side, "scale", 3.0),
    "a nested number": lambda side: side.model.scaling["default"].update(factor=2.0),
    "a layer's setting": lambda side: setattr(side.model.layers[1], "momentum", 0.9),
    "a new attribute": lambda side: setattr(
        side.model, "late_bias", torch.arange(3.0).to(side.model.shift)
    ),
    "a buffer": lambda side: setattr(side.model, "shift", torch.randn(3).to(side.model.shift)),
    "a layer": lambda side: side.model.layers.__setitem__(2, nn.Sigmoid()),
    "a further layer": lambda side: side.model.layers.append(nn.Tanh()),
    "a weight": replace_weight,
    "a weight's data": assign_data,
    "freezing": lambda side: side.model.layers[0].requires_grad_(False),
    "a forward hook": lambda side: side.model.layers[0].register_forward_hook(
        lambda m, x, y: y.sin()
    ),
    "a gradient's hook": lambda side: side.model.layers[3].weight.register_hook(torch.neg),
    "a method": lambda side: setattr(side.model.layers[2], "forward", torch.cos),
    "a decay": lambda side: side.optimizer.param_groups[0].update(weight_decay=0.5),
    "a mode": lambda side: side.optimizer.param_groups[0].update(maximize=True),
    "the optimizer": lambda side: setattr(
        side, "optimizer", torch.optim.SGD(side.model.parameters(), 0.3)
    ),
}


def tunable(device):
    return training(device, lambda x: torch.optim.SGD(x, 0.1, momentum=0.5), Tunable)


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_takes_effect_at_the_next_call(device_name, name):
    twins = Twins(lambda: tunable(device_name))
    for _ in range(2):
        twins(*batch(device_name))
    twins.both(CHANGES[name])
    for _ in range(2):
        twins(*batch(device_name))
    assert twins.recorded.trace_count <= 2


def test_a_change_is_seen_without_the_monitoring_of_newer_pythons(monkeypatch):
    monkeypatch.setattr(code_starts, "_TOOLS", ())
    twins = Twins(lambda: tunable("cpu"))
    twins(*batch("cpu"))
    twins.both(CHANGES["a nested number"])
    twins(*batch("cpu"))


def test_each_mode_keeps_its_trace_and_what_is_not_read_does_not_matter():
    twins = Twins(lambda: tunable("cpu"))
    for step in range(6):
        twins.both(lambda side, step=step: side.model.train(step % 2 == 0))
        twins.both(lambda side, step=step: setattr(side.model, f"unread{step}", step))
        twins(*batch("cpu"))
    assert twins.recorded.trace_count == 2


def test_a_number_that_keeps_changing_is_an_input(device_name):
    twins = Twins(lambda: tunable(device_name))
    for step in range(20):
        twins.both(lambda side, step=step: setattr(side, "scale", 1 / (1 + step)))
        twins(*batch(device_name))
    assert twins.recorded.trace_count == 2


def test_a_counter_and_a_branch_on_it(device_name):
    def make():
        side = training(device_name)
        side.count, side.losses, side.totals = 0, [], {"loss": 0.0}

        def step(x, labels):
            loss = nn.functional.cross_entropy(side.model(x), labels)
            loss.backward()
            side.count += 1
            if side.count % 3 == 0:
                side.optimizer.step()
                side.optimizer.zero_grad()
            side.losses.append(loss.item())
            side.totals["loss"] += loss.detach()
            side.latest = {"count": side.count, "loss": loss.detach()}

        side.step = step
        return side

    twins = Twins(make)
    for _ in range(30):
        twins(*batch(device_name))
        assert_close(
            *([x.count, torch.tensor(x.losses), x.totals, x.latest] for x in twins.sides), 1e-4
        )
    assert twins.recorded.trace_count <= 6


def test_state_that_is_rebound_is_carried_from_call_to_call(device_name):
    def make():
        cell, hidden = nn.GRUCell(6, 4).to(device_name), None

        def step(x):
            nonlocal hidden
            hidden = cell(x, hidden).detach()
            return hidden

        return SimpleNamespace(step=step)

    twins = Twins(make)
    for _ in range(6):
        twins(batch(device_name)[0])
    assert twins.recorded.trace_count == 2


def test_a_batch_in_a_variable_is_that_of_the_call(device_name):
    model = classifier(device_name)
    step = reprise.torch.record(lambda: model(x).detach())
    for rows in (4, 4, 4, 5, 6, 7):
        x = batch(device_name, rows)[0]
        assert_close(step(), model(x))
    assert step.trace_count == 3


def test_a_weight_may_be_moved_and_put_back(device_name):
    weight = nn.Parameter(torch.ones(4, device=device_name))

    @reprise.torch.record
    def step(x):
        old = weight.data
        weight.data = weight.data + x
        moved = weight.detach() * 1
        weight.data = old * 2
        return moved

    for start in (1, 2, 4):
        assert step(torch.ones_like(weight.data)).tolist() == [start + 1] * 4
    assert weight.tolist() == [8] * 4


Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Inputs:
    x: torch.Tensor
    name: str


def test_containers_go_in_and_come_out(device_name):
    @reprise.torch.record
    def step(encoded, pair, *, inputs):
        total = encoded.ids.sum() + pair.first[0].sum() * pair.second + inputs.x.sum()
        encoded["seen"] = total
        return (
            CausalLMOutput(loss=total),
            Pair(total.item(), [inputs.name, len(inputs.x), inputs.x]),
            total.max(0),
        )

    for count in (2, 3, 4, 5):
        x = torch.ones(count, device=device_name)
        encoded = BatchEncoding({"ids": x})
        output, pair, largest = step(encoded, Pair([x], count / 2), inputs=Inputs(x, "name"))
        expected = count * (2 + count / 2)
        assert type(output) is CausalLMOutput
        assert output.loss == output["loss"] == encoded["seen"] == largest.values == expected
        assert pair.first == expected
        assert pair.second[:2] == ["name", count] and pair.second[2] is x
    assert step.trace_count == 2


def test_results_survive_the_next_call_and_arguments_are_written(device_name):
    step = reprise.torch.record(lambda x: x.add_(1)[1:] * 2)
    given = [torch.zeros(count, device=device_name) for count in (3, 3, 4, 5)]
    results = [step(x) for x in given]
    assert [x.tolist() for x in given] == [[1] * len(x) for x in given]
    assert [x.tolist() for x in results] == [[2] * (len(x) - 1) for x in given]


def test_a_backward_pass_from_outside_loses_no_gradient_in_silence(device_name):
    model = classifier(device_name)
    step = reprise.torch.record(lambda x: (y := model(x).sum(), y.detach()))
    attached, detached = step(batch(device_name)[0])
    assert (attached.requires_grad, detached.requires_grad) == (True, False)
    attached /= 1
    assert attached.item() == detached.item()
    with pytest.raises(rp.InvalidState, match=r"Call backward\(\) inside the step"):
        (attached + model[0].weight.sum()).backward()


def test_an_argument_gets_its_gradient(device_name):
    step = reprise.torch.record(lambda x: x.square().sum().backward())
    leaf = torch.ones(3, device=device_name, requires_grad=True)
    step(leaf), step(leaf * 2)
    assert leaf.grad.tolist() == [10] * 3


def test_print_prints_at_every_call(capsys):
    step = reprise.torch.record(lambda x: print("sum", x.sum().item(), sep="="))
    step(torch.ones(2)), step(torch.zeros(2))
    assert capsys.readouterr().out == "sum=2.0\nsum=0.0\n"


def test_a_cache_keeps_no_tensor_without_values():
    ramp = functools.lru_cache(lambda count: torch.arange(count))
    assert reprise.torch.record(lambda x: x + ramp(3))(torch.ones(3)).tolist() == [1, 2, 3]
    assert ramp(3).tolist() == [0, 1, 2]


def test_values_that_follow_from_constants_can_be_read():
    @reprise.torch.record
    def step(x):
        if torch.rand([]) < 0.0:
            return x
        return x * int(torch.tensor([4.0]).sqrt()) + sum(torch.arange(3).tolist())

    assert step(torch.ones(1)).item() == 5
