"""Python's state, wherever it lies, reaches a recorded step and takes its changes."""

import collections
import copy
import dataclasses
import gc
import math
import queue
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from against_eager import assert_close
from recorded_twin import Twins, batch, classifier, training
from torch import nn

import reprise.torch


def test_attributes_of_classes_and_functions():
    class Globals:
        count = 0

    def helper():
        helper.calls += 1

    helper.calls = 0

    @reprise.torch.record
    def step(x):
        helper()
        Globals.count += 1
        Globals.latest = x * Globals.count + helper.calls

    for count in range(1, 20):
        step(torch.ones(1))
        assert (Globals.count, helper.calls, Globals.latest.item()) == (count, count, 2 * count)
    assert step.trace_count <= 4


@pytest.mark.parametrize(
    "use",
    [str, "%s".__mod__, lambda k: str([k]), lambda k: type(k) is int, lambda k: np.isscalar(k)],
)
def test_a_number_that_varies_looks_like_any_other(use):
    step = reprise.torch.record(lambda x, k: (x * k, use(k)))
    for k in (2, 3, 4):
        assert step(torch.ones(1), k) == (k, use(k))


@pytest.mark.parametrize("make", [list, np.array, lambda x: dict(enumerate(x))])
def test_an_item_of_a_large_container(make):
    table = make([1.0] * 1000)
    step = reprise.torch.record(lambda x: x * table[700])
    assert step(torch.ones(1)) == 1
    table[700] = 2.0
    assert [step(torch.ones(1)).item() for _ in range(3)] == [2, 2, 2]
    assert step.trace_count == 2


def test_collections_get_an_item_at_every_call():
    history, window = collections.defaultdict(list), collections.deque([1, 1], maxlen=2)
    side, channel = SimpleNamespace(sums=[]), queue.Queue()

    @reprise.torch.record
    def step(x):
        for name, value in (("sum", x.sum()), ("mean", x.mean())):
            history[name].append(value.item())
        side.sums.append(x.sum().item())
        channel.put(x + 1)
        window.append(1)
        return collections.defaultdict(list)

    for epoch in range(2):
        side.sums, window[0], window[1] = [], 1, 1 - epoch
        results = [step(torch.full((2,), float(i))) for i in range(20)]
        assert history["sum"] == side.sums * (epoch + 1) == [*range(0, 40, 2)] * (epoch + 1)
        assert [channel.get_nowait()[0] for _ in results] == list(range(1, 21))
        assert results[-1] is not results[-2] and list(window) == [1, 1]
    assert step.trace_count <= 6


def test_a_dictionary_keyed_by_weights(device_name):
    def make():
        side = training(device_name)
        plain = side.step
        side.means = {weight: weight.detach().clone() for weight in side.model.parameters()}

        def step(*given):
            plain(*given)
            return [mean.lerp_(weight.detach(), 0.1) * 1 for weight, mean in side.means.items()]

        side.step = step
        return side

    twins = Twins(make)
    for _ in range(3):
        twins(*batch(device_name))


def test_assigned_data_leaves_the_old_memory_to_its_other_holders(device_name):
    def make():
        side = training(device_name)
        plain, side.teacher = side.step, classifier(device_name)
        pairs = list(zip(side.teacher.parameters(), side.model.parameters(), strict=True))
        for follower, weight in pairs:
            follower.data = weight.data

        def step(*given):
            plain(*given)
            for follower, weight in pairs:
                follower.data = follower.data * 0.9 + weight.data * 0.2

        side.step = step
        return side

    twins, snapshots = Twins(make), []
    for _ in range(4):
        twins(*batch(device_name))
        snapshots.append([side.teacher.state_dict() for side in twins.sides])
    assert_close(*zip(*snapshots, strict=True), 1e-4)
    assert twins.recorded.trace_count == 2


@dataclasses.dataclass(slots=True)
class Part:
    x: torch.Tensor


@dataclasses.dataclass
class Whole:
    part: Part
    weight: float


def test_nested_dataclasses_and_numbers_of_numpy():
    step = reprise.torch.record(lambda whole: Part(whole.part.x * whole.weight))
    for weight in np.linspace(1, 20, 20):
        assert step(Whole(Part(torch.ones(1)), weight)).x == weight
    assert step.trace_count == 2


def test_a_replaced_state_is_not_kept_alive():
    side = training("cpu")
    step = reprise.torch.record(side.step)
    step(*batch("cpu"))
    moment = weakref.ref(side.optimizer.state[side.model[0].weight]["exp_avg"])
    side.optimizer.load_state_dict(copy.deepcopy(side.optimizer.state_dict()))
    step(*batch("cpu"))
    gc.collect()
    assert moment() is None


def test_the_models_of_past_folds_are_not_kept_alive():
    step = reprise.torch.record(lambda model, x: model(x).sum().backward())
    weights = []
    for _ in range(3):
        model = nn.Linear(2, 2)
        weights.append(weakref.ref(model.weight))
        for _ in range(20):
            step(model, torch.ones(2))
    gc.collect()
    assert weights[0]() is None


def test_a_cosine_schedule_by_hand_needs_no_new_trace():
    def make():
        side = training("cpu")
        plain, side.count = side.step, 0

        def step(*given):
            side.count += 1
            side.optimizer.param_groups[0]["lr"] = 0.01 * (1 + math.cos(side.count / 5))
            return plain(*given)

        side.step = step
        return side

    twins = Twins(make)
    for _ in range(10):
        twins(*batch("cpu"))
    assert twins.recorded.trace_count <= 3
