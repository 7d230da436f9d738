"""What cannot be recorded, and bad data, give a clear error and change nothing."""

import datetime
import inspect
import itertools
import queue
import random
import time
import warnings

import numpy as np
import pytest
import torch
from against_eager import assert_close
from recorded_twin import Twins, batch, state_of, training
from torch import nn
from torch.jit._script import script  # PyTorch 2.16 has dropped its public name.

import reprise as rp
import reprise.torch


def first_of(source):
    return next(source)


def swallowing(action):
    try:
        return action()
    except RuntimeError:
        return None


numbers, waiting = iter(range(100)), queue.Queue()
stream = (number for number in itertools.count())
seeded = torch.Generator().manual_seed(0)
scripted = script(nn.ReLU())
REFUSED = [
    ("value of a tensor", lambda loss: bool(loss > 0)),
    ("value of a tensor", lambda loss: float(loss)),
    ("value of a tensor", lambda loss: str(loss.item())),
    ("value of a tensor", lambda loss: swallowing(lambda: bool(loss > 0))),
    ("numpy", lambda loss: loss.detach().numpy()),
    ("numpy", lambda loss: swallowing(lambda: loss.detach().numpy())),
    ("TorchScript", lambda loss: scripted(loss)),
    ("memory in C", lambda loss: torch.to_dlpack(loss.detach())),
    ("text of a tensor", lambda loss: f"{loss:.3f}"),
    ("clock", lambda loss: time.perf_counter()),
    ("clock", lambda loss: datetime.datetime.now(datetime.timezone.utc)),
    ("seed", lambda loss: torch.manual_seed(0)),
    ("takes an item", lambda loss: next(numbers)),
    ("takes an item", lambda loss: waiting.get()),
    ("changes numbers", lambda loss: list(itertools.islice(numbers, 1))),
    ("changes stream", lambda loss: list(zip(stream, [0], strict=False))),
    ("draws from", lambda loss: random.random()),
    ("draws from", lambda loss: np.random.rand()),
    ("system's randomness", lambda loss: np.random.default_rng()),
    ("changes seeded", lambda loss: seeded.manual_seed(0)),
    ("that it has made", lambda loss: torch.rand(1, generator=torch.Generator())),
]


def with_statistics(device):
    return nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6), nn.Linear(6, 3)).to(device)


@pytest.mark.parametrize(("message", "action"), REFUSED)
def test_what_cannot_be_recorded_is_named_and_changes_nothing(device_name, message, action):
    side, untouched = (training(device_name, None, with_statistics) for _ in range(2))
    untouched.model.load_state_dict(side.model.state_dict())
    plain, side.calls = side.step, 0

    def step(*given):
        side.calls += 1
        side.model.eval()
        action(plain(*given))

    given, generator = batch(device_name), torch.get_rng_state()
    with pytest.raises(rp.InvalidState, match=message) as refusal:
        reprise.torch.record(step)(*given)
    assert f"{__file__}:{inspect.getsourcelines(action)[1]}" in str(refusal.value)
    assert_close(state_of(side), state_of(untouched), 0)
    assert side.calls == 0 and side.model.training and not side.optimizer.state
    assert all(weight.grad is None for weight in side.model.parameters())
    assert torch.equal(generator, torch.get_rng_state())
    assert_close(plain(*given), untouched.step(*given))


def test_an_argument_that_is_new_at_every_call_is_an_error():
    step = reprise.torch.record(lambda x, name: x + 1)
    with pytest.raises(rp.InvalidState, match=r"every call, now for args\[1\], another str"):
        for number in range(30):
            step(torch.ones(1), str(number))


def test_a_write_to_overlapping_tensors_is_refused():
    whole = torch.zeros(4)
    part = whole[1:]
    with pytest.raises(rp.InvalidArgument, match="overlaps"):
        reprise.torch.record(lambda: whole.add_(1)[1:] + part)()
    assert whole.count_nonzero() == 0


def test_a_helper_takes_no_item_from_an_iterator():
    batches = iter([torch.zeros(1), torch.ones(1)])
    with pytest.raises(rp.InvalidState, match="takes an item from a list_iterator"):
        reprise.torch.record(first_of)(batches)
    assert len(list(batches)) == 2


@pytest.mark.parametrize(
    "read", [lambda x: x.optimizer.param_groups[0]["lr"], lambda x: x.schedule.last_epoch]
)
def test_what_a_scheduler_sets_is_not_read_one_step_late(read):
    side = training("cpu")
    side.schedule = torch.optim.lr_scheduler.ExponentialLR(side.optimizer, 0.5)
    step = reprise.torch.record(lambda *x: (side.step(*x), side.schedule.step(), read(side)))
    with pytest.raises(rp.InvalidState, match="both steps a scheduler and uses"):
        step(*batch("cpu"))


def test_a_trace_for_every_size_is_a_warning_at_the_callers_line():
    step = reprise.torch.record(lambda x: sum(x[i] for i in range(len(x))))
    with warnings.catch_warnings(record=True) as found:
        warnings.simplefilter("always")
        for count in range(2, 20):
            assert step(torch.ones(count)) == count
    assert [x.filename for x in found if "anew" in str(x.message)] == [__file__]


def fail(step, given, error):
    """On a GPU the error comes with a later call."""
    with pytest.raises(error):
        for _ in range(2):
            step(*given)
            if given[0].is_cuda:
                torch.cuda.synchronize()


@pytest.mark.parametrize(
    "make",
    [lambda x: torch.optim.AdamW(x, 0.1, fused=True), lambda x: torch.optim.SGD(x, 0.1, 0.9)],
)
def test_a_bad_label_costs_a_step_and_not_the_run(device_name, make):
    twins = Twins(lambda: training(device_name, make))
    twins(*batch(device_name))
    x, labels = batch(device_name)
    fail(twins.recorded, (x, labels + 3), IndexError)
    twins.compare()
    twins(*batch(device_name))


@pytest.mark.parametrize("make", [torch.optim.AdamW, torch.optim.RMSprop])
def test_a_bad_token_leaves_no_nan_in_what_accumulates(device_name, make):
    table = nn.Embedding(5, 4).to(device_name)
    optimizer = make(table.parameters(), 0.1)

    @reprise.torch.record
    def step(tokens, updates):
        (table(tokens).sum() * table.weight.sum()).backward()
        if updates:
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)

    good = torch.arange(5, device=device_name)
    for updates in (False, True):
        step(good, False)
        fail(step, (good + 1, updates), IndexError)
        before = table.weight.clone()
        step(good, True)
        assert table.weight.isfinite().all() and not torch.equal(table.weight, before)


@pytest.mark.parametrize(
    "check",
    [
        lambda x: torch._assert_async((x < 9).all()),
        lambda x: torch._check((x < 9).all().item()),
        lambda x: torch._check(x.max().item() < 9),
        lambda x: torch.distributions.Normal(0.0, 9 - x, validate_args=True),
    ],
)
def test_a_failed_check_comes_before_the_update(check):
    def make():
        side = training("cpu")
        plain = side.step
        side.step = lambda x, labels: (check(x), plain(x, labels))[1]
        return side

    twins = Twins(make)
    twins(*batch("cpu"))
    x, labels = batch("cpu")
    with pytest.raises(RuntimeError):
        twins.recorded(x + 20, labels)
    twins.compare()
    twins(x, labels)
