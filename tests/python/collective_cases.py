"""What each of two ranks runs, under either launcher. See two_ranks.py."""

import functools
import os
import re
from pathlib import Path

import numpy as np
import pytest

import reprise as rp

join = functools.cache(rp.Communicator.join)


@pytest.fixture
def ranks(device_name):
    return join(device_name.partition(":")[0])


def test_both_ranks_join_through_what_the_launcher_has():
    ranks, is_mpi = join("cpu"), "RANK" not in os.environ
    assert (ranks.size, ranks.carrier) == (2, "MPI" if is_mpi else "gloo")
    assert is_mpi or ranks.rank == int(os.environ["RANK"])


@pytest.mark.parametrize("dtype", [rp.float32, rp.bfloat16, rp.int32, rp.int64, rp.uint8])
@pytest.mark.parametrize("count", [1, 7])
def test_each_collective_gives_its_values_eagerly_and_replayed(ranks, dtype, count):
    def body(x):
        copy = rp.clone(x)
        rp.broadcast(ranks, copy, root=1)
        combined = [rp.all_reduce(ranks, x[0], how) for how in rp.Combination]
        together = rp.all_reduce(ranks, [x[0], x[1]])
        return *combined, *together, copy, rp.all_gather(ranks, x), rp.reduce_scatter(ranks, x)

    program = ranks.device.record(body)
    for seed, run in enumerate((body, program, program)):
        every = np.random.default_rng(seed).integers(100, size=(2, 2, count))
        first, total = every[:, 0], every.sum(0)
        expected = [total[0], first.max(0), first.min(0), *total, every[1], every]
        results = run(ranks.device.tensor(every[ranks.rank], dtype=dtype))
        assert [x.tolist() for x in results] == [x.tolist() for x in (*expected, total[ranks.rank])]


def test_ranks_that_disagree_are_both_told_and_go_on(ranks):
    with pytest.raises(rp.CommunicationError, match=r'the rate.*"0".*"1"'):
        ranks.check_same("the rate", str(ranks.rank))
    with pytest.raises(rp.CommunicationError, match="disagree"):
        rp.all_reduce(ranks, ranks.device.tensor([1.0] * (1 + ranks.rank)))
    assert rp.all_reduce(ranks, ranks.device.tensor(1.0)).item() == 2


def test_a_merged_profile_has_a_row_for_each_rank(ranks):
    step = ranks.device.record(lambda x: rp.all_reduce(ranks, x * 2))
    profiler = rp.Profiler(step)
    for _ in range(12):
        step(ranks.device.tensor([1.0, 2.0]))
    assert [row.step > 0 for row in ranks.merge(profiler.report()).ranks] == [True, True]


def train(device, rows, make_optimizer, **options):
    """Four steps on those rows of each batch of eight. Returns the weights and the optimizer."""
    data = np.random.default_rng(0)
    model = rp.Module(device)
    layer = rp.Linear(model, "layer", inputs=50, outputs=3)
    for weight in model.parameters():
        weight.upload(data.normal(size=weight.shape) / 10)
    optimizer = make_optimizer(model.parameters(), rate=0.01, clip_norm=0.5, **options)

    @device.record
    def step(x, labels):
        optimizer.step(rp.gradients(rp.cross_entropy(layer(x), labels), model.parameters()))

    for _ in range(4):
        step(
            *(device.tensor(x[rows]) for x in (data.normal(size=(8, 50)), data.integers(3, size=8)))
        )
    return np.concatenate([x.numpy().ravel() for x in model.parameters()]), optimizer


def normalized_momentum(given):
    momentum = 0.9 * given.state["momentum"] + given.gradient
    change = momentum / rp.sqrt(rp.sum(momentum * momentum))
    return given.parameter - given.rate * change, {"momentum": momentum}


OWN = functools.partial(rp.CustomOptimizer, update=normalized_momentum, state=["momentum"])


@pytest.mark.parametrize("shard", [False, True])
@pytest.mark.parametrize("make_optimizer", [rp.AdamW, OWN], ids=["AdamW", "own"])
def test_ranks_train_as_one_process_does_on_the_joined_batch(ranks, make_optimizer, shard):
    own_rows = slice(4 * ranks.rank, 4 * ranks.rank + 4)
    together = rp.DataParallel(ranks, shard=shard)
    weights, optimizer = train(ranks.device, own_rows, make_optimizer, data_parallel=together)
    expected, alone = train(ranks.device, slice(8), make_optimizer)
    np.testing.assert_allclose(weights, expected, atol=2e-6)
    if make_optimizer is rp.AdamW:
        own, whole = (sum(x.numel() for x in one.state().values()) for one in (optimizer, alone))
        assert (own < 0.7 * whole) == shard


def test_the_code_in_the_manual_runs():
    manual = (Path(__file__).parents[2] / "docs/data-parallel.md").read_text(encoding="utf-8")
    section = manual.partition("## From Python")[2].partition("\n## ")[0]
    blocks = re.findall(r"^```python\n(.*?)^```", section, re.MULTILINE | re.DOTALL)
    exec("".join(blocks), names := {"__name__": "manual"})
    assert names["mean"].item() == 0.5
