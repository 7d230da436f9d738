"""An optimizer whose rule is the user's."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import reprise as rp

MUON = runpy.run_path(str(Path(__file__).parents[2] / "examples/python/muon.py"))


def adam(given):
    mean = 0.9 * given.state["mean"] + 0.1 * given.gradient
    variance = 0.999 * given.state["variance"] + 0.001 * given.gradient**2
    deviation = rp.sqrt(variance / (1 - 0.999**given.step))
    change = mean / (1 - 0.9**given.step) / (deviation + 1e-8)
    after = given.parameter - given.rate * (change + given.weight_decay * given.parameter)
    return after, {"mean": mean, "variance": variance}


def custom_adam(parameters, **options):
    return rp.CustomOptimizer(parameters, update=adam, state=["mean", "variance"], **options)


def train(device, make, steps, recorded=True, checkpoint=None):
    """`checkpoint` is a function and a path, for after or before the steps."""
    parameters = [rp.parameter(device, "a", [3, 5]), rp.parameter(device, "b", [])]
    optimizer = make(
        [rp.ParameterGroup(parameters[:1]), rp.ParameterGroup(parameters[1:], rate=0.3)],
        rate=0.1,
        weight_decay=0.2,
        schedule=rp.constant_schedule(3),
        clip_norm=2,
        accumulation_steps=2,
        loss_scaling=rp.LossScaling(),
    )
    state = dict(zip("ab", parameters, strict=True)) | optimizer.state()

    def step(x):
        loss = rp.sum((parameters[0] * x + parameters[1] - 1) ** 2)
        optimizer.step(rp.gradients(optimizer.scale_loss(loss), parameters))

    if checkpoint and steps.start > 0:
        rp.load_checkpoint(checkpoint, state, allow_extra=False)
    run = device.record(step) if recorded else step
    for number in steps:
        run(device.tensor(np.inf if number == 2 else np.cos(np.arange(5.0) + number)))
    if checkpoint and steps.start == 0:
        rp.save_checkpoint(checkpoint, state)
    return np.append(parameters[0].numpy(), parameters[1].numpy())


@pytest.mark.parametrize("recorded", [False, True])
def test_a_rule_gets_all_that_adamw_has_around_it(device, recorded):
    expected = train(device, rp.AdamW, range(8))
    assert np.abs(expected).min() > 0.01
    assert_allclose(train(device, custom_adam, range(8), recorded), expected, rtol=2e-4)


def test_a_rules_state_resumes(cpu, tmp_path):
    train(cpu, custom_adam, range(5), checkpoint=tmp_path / "run")
    resumed = train(cpu, custom_adam, range(5, 8), checkpoint=tmp_path / "run")
    assert_array_equal(resumed, train(cpu, custom_adam, range(8)))


@pytest.mark.parametrize("shape", [(12, 20), (20, 12), (1, 7)])
def test_the_example_is_pytorchs_muon(device, shape):
    generator = torch.Generator().manual_seed(0)
    theirs = torch.randn(shape, generator=generator).mul(0.1).requires_grad_()
    ours = device.tensor(theirs.detach())
    options = {"update": MUON["muon"], "state": ["momentum"], "weight_decay": 0.5}
    optimizer = rp.CustomOptimizer([ours], rate=0.1, **options)
    their_optimizer = torch.optim.Muon([theirs], lr=0.1, weight_decay=0.5)
    step = device.record(lambda gradient: optimizer.step([gradient]))
    for _ in range(4):
        theirs.grad = torch.randn(shape, generator=generator)
        step(device.tensor(theirs.grad))
        their_optimizer.step()
    # Each rounds to bfloat16 at other points of the iteration.
    assert np.linalg.norm(ours.numpy() - theirs.detach().numpy()) < 0.03 * theirs.detach().norm()


def test_the_example_learns(capsys):
    assert MUON["train"]() < 0.3
    assert "hidden/weight/" in capsys.readouterr().out


def writes_and_raises(given):
    rp.assign(given.parameter, 7)
    rp.assign(given.state["m"], 7)
    raise KeyError("mine")


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize(
    ("rule", "error", "cause"),
    [
        (writes_and_raises, KeyError, "mine"),
        (lambda given: given.parameter, TypeError, "and a dictionary of its states"),
        (lambda given: (given.parameter, {}), rp.InvalidArgument, 'returned no state "m"'),
        (lambda given: (given.rate, given.state), rp.InvalidArgument, r"not floating\[3\]"),
        (lambda given: (given.parameter > 0, given.state), rp.InvalidArgument, "not floating"),
        (
            lambda given: (given.parameter, given.state | {"n": given.gradient}),
            rp.InvalidArgument,
            '"n", which it does not list',
        ),
    ],
)
def test_a_rule_that_fails_for_one_parameter_changes_none(cpu, recorded, rule, error, cause):
    def update(given):
        if given.parameter.shape[0] == 3:
            return rule(given)
        return given.parameter + 1, {"m": given.gradient + 1}

    parameters = [cpu.zeros([2]), cpu.zeros([3])]
    gradients = [cpu.zeros([2]), cpu.zeros([3])]
    optimizer = rp.CustomOptimizer(parameters, update=update, state=["m"])

    def step():
        optimizer.step(gradients)

    with pytest.raises(error, match=cause):
        (cpu.record(step) if recorded else step)()
    state = [tensor for name, tensor in optimizer.state().items() if "rate" not in name]
    assert not any(tensor.numpy().any() for tensor in parameters + state)


def test_an_eager_step_whose_rule_fails_may_be_taken_again(cpu):
    failures = []

    def rule(given):
        if failures:
            raise failures.pop()
        return given.parameter - given.gradient * given.step, {}

    weight = cpu.tensor([0.0])
    optimizer = rp.CustomOptimizer([weight], update=rule, accumulation_steps=2, clip_norm=100)
    values = []
    for gradient in (1.0, 3.0, 10.0, 30.0):
        failures.append(KeyError("the rule"))
        with pytest.raises(KeyError):
            optimizer.step([cpu.tensor([gradient])])
        optimizer.step([cpu.tensor([gradient])])
        values.append(weight.item())
    assert values == [0, -2, -2, -42]


def test_a_rule_may_have_eight_states_and_swap_them(device):
    names = list("abcdefgh")

    def rotate(given):
        values = [given.gradient, *(given.state[name] for name in names)]
        return values[-1], dict(zip(names, values, strict=False))

    weight = rp.parameter(device, "weight", [5], dtype=rp.bfloat16)
    optimizer = rp.CustomOptimizer([weight], update=rotate, state=names)
    step = device.record(lambda gradient: optimizer.step([gradient]))
    for number in range(11):
        step(device.tensor(np.full(5, float(number))))
    assert weight.tolist() == [2] * 5


@pytest.mark.parametrize(
    ("state", "cause"),
    [(list("abcdefghi"), "at most 8"), (["m", "m"], "two states"), (["a.b"], "has no '.'")],
)
def test_bad_names_of_states_are_refused(cpu, state, cause):
    with pytest.raises(rp.InvalidArgument, match=cause):
        rp.CustomOptimizer([cpu.zeros([1])], update=adam, state=state)
