"""What each of two ranks runs: recorded steps beside eager `DistributedDataParallel`."""

import contextlib
import copy
import datetime
import functools
import os
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from against_eager import assert_close
from recorded_twin import Twins, classifier, state_of
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.distributed.fsdp import fully_shard
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

import reprise as rp
import reprise.torch

RANK = int(os.environ["RANK"])
TIMEOUT = datetime.timedelta(seconds=300)
TINY_BUCKETS = {"bucket_cap_mb": 100 / 2**20}

generator = torch.Generator().manual_seed(RANK)


@pytest.fixture(scope="module", autouse=True)
def _job():
    dist.init_process_group("gloo", timeout=TIMEOUT)
    yield
    dist.destroy_process_group()


@functools.cache
def seat_on(device_name):
    if device_name == "cpu":
        return SimpleNamespace(device="cpu", options={})
    if torch.cuda.device_count() == 1:  # NCCL takes ranks that share a GPU only for two machines.
        os.environ.update(NCCL_HOSTID=f"rank{RANK}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    torch.cuda.set_device(index := RANK % torch.cuda.device_count())
    group = dist.new_group(backend="nccl", timeout=TIMEOUT)
    options = {"process_group": group, "device_ids": [index]}
    return SimpleNamespace(device=f"cuda:{index}", options=options)


@pytest.fixture
def seat(device_name):
    return seat_on(device_name)


def batch(seat, rows=8):
    x = torch.randn(rows, 6, generator=generator)
    return x.to(seat.device), torch.randint(3, (rows,), generator=generator).to(seat.device)


def training(seat, make_model=classifier, optimizer=torch.optim.AdamW, **options):
    model = DistributedDataParallel(make_model(seat.device), **seat.options, **options)
    side = SimpleNamespace(model=model, optimizer=optimizer(model.parameters(), 0.01))

    def step(x, labels, *more, updates=True):
        with contextlib.nullcontext() if updates else model.no_sync():
            loss = cross_entropy(model(x, *more), labels)
            loss.backward()
        if not updates:
            return loss.detach()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        side.optimizer.step()
        side.optimizer.zero_grad()
        return loss.detach(), norm

    side.step = step
    return side


def assert_ranks_alike(model):
    own = torch.cat([x.detach().flatten() for x in model.parameters()]).cpu()
    dist.broadcast(first := own.clone(), 0)
    assert torch.equal(own, first)


class Language(nn.Module):
    def __init__(self, device):
        super().__init__()
        self.embedding = nn.Embedding(10, 8, device=device)
        self.hidden = nn.Linear(8, 8, device=device)

    def forward(self, tokens):
        return self.hidden(self.embedding(tokens)).tanh() @ self.embedding.weight.T


def test_ranks_meet_other_lengths_so_that_one_traces_while_the_other_replays(seat):
    twins = Twins(lambda: training(seat, Language, **TINY_BUCKETS))
    counts = []
    for lengths in [(5, 7), (5, 9), (6, 8), (6, 40)]:
        tokens = torch.randint(10, (2, lengths[RANK]), generator=generator).to(seat.device)
        twins(*tokens.clone().unbind())
        counts.append(twins.recorded.trace_count)
    assert counts == [[1, 1, 2, 2], [1, 2, 2, 2]][RANK]
    assert_ranks_alike(twins.ours.model)


def test_each_all_reduce_starts_before_the_backward_pass_goes_on(seat, monkeypatch):
    side = training(seat, **TINY_BUCKETS)
    step = reprise.torch.record(side.step)
    step(*batch(seat))
    events = []

    def noting(owner, name, describe):
        original = getattr(owner, name)

        def call(*args, **kwargs):
            events.append(describe(*args, **kwargs))
            return original(*args, **kwargs)

        monkeypatch.setattr(owner, name, call)

    noting(dist, "all_reduce", lambda x, async_op, **_: (len(x), async_op))
    noting(reprise.torch._launch.Launch, "_run", lambda *_: "stage")
    step(*batch(seat))
    # The last layer's bias is padded to 16 bytes.
    assert events == ["stage", (4 + 48, True), "stage", (16 + 96, True), "stage"]


def with_batch_norm(device):
    return nn.Sequential(nn.Linear(6, 4, bias=False), nn.BatchNorm1d(4), nn.Linear(4, 3)).to(device)


def test_accumulation_and_buffers_are_as_eager_also_between_eager_steps(seat):
    sgd = functools.partial(torch.optim.SGD, momentum=0.9)
    twins = Twins(lambda: training(seat, with_batch_norm, sgd, gradient_as_bucket_view=True))
    for is_eager in (False, False, True, False):
        for updates in (False, True):
            twins.ours.step = twins.recorded.__wrapped__ if is_eager and updates else twins.recorded
            twins(*batch(seat), updates=updates)
    assert twins.recorded.trace_count == 2
    twins.both(lambda side: side.model.eval())
    x, _ = batch(seat)
    with torch.inference_mode():
        assert_close(reprise.torch.record(twins.ours.model)(x), twins.eager.model(x))
    twins.compare()


class Checkpointed(nn.Module):
    def __init__(self, device):
        super().__init__()
        self.first = nn.Linear(6, 4, device=device, dtype=torch.float64)
        self.second = nn.Linear(4, 3, device=device)

    def forward(self, x):
        return checkpoint(self.second, self.first(x.double()).float(), use_reentrant=True)


def test_no_sync_within_a_step_leaves_the_mean_in_the_gradients(seat):
    def make():
        side = training(seat, Checkpointed)

        def step(first, second):
            with side.model.no_sync():
                cross_entropy(side.model(first[0]), first[1]).backward()
            cross_entropy(side.model(second[0]), second[1]).backward()

        side.step = step
        return side

    twins = Twins(make)
    for _ in range(2):
        twins(batch(seat), batch(seat))
        assert_close(*([x.grad for x in side.model.parameters()] for side in twins.sides))


class Heads(nn.Module):
    def __init__(self, device):
        super().__init__()
        self.heads = nn.ModuleDict({x: nn.Linear(6, 3, device=device) for x in "abc"})

    def forward(self, x, name):
        return self.heads[name](x)


def test_a_weight_is_updated_if_any_rank_has_used_it(seat):
    twins = Twins(lambda: training(seat, Heads, find_unused_parameters=True, **TINY_BUCKETS))
    for names in ("aa", "ab", "aa", "ab"):
        twins(*batch(seat), names[RANK])
    assert len(twins.ours.optimizer.state) == 4
    twins(*batch(seat), "ca"[RANK], updates=False)
    twins.ours.step = twins.recorded.__wrapped__
    twins(*batch(seat), "a")
    assert_ranks_alike(twins.ours.model)


def test_bad_input_on_one_rank_is_an_error_on_both_and_changes_nothing(seat):
    twins = Twins(lambda: training(seat, **TINY_BUCKETS))
    twins(*batch(seat))
    x, labels = batch(seat)
    with pytest.raises(rp.IndexOutOfRange, match="rank 1 has failed" if RANK == 0 else "7"):
        twins.recorded(x, labels.fill_(7) if RANK == 1 else labels)
    with pytest.raises(RuntimeError, match="rank 0 has failed" if RANK == 1 else "dim|shapes"):
        twins.recorded(x[:, :5] if RANK == 0 else x, labels % 3)
    twins.compare()
    twins(*batch(seat))


def test_ranks_that_disagree_are_both_told(seat):
    side = training(seat)
    side.model.module[0].bias.requires_grad_(RANK == 0)
    with pytest.raises(rp.CommunicationError, match=r"rank 0 has .* 4 weights.* 3 weights"):
        reprise.torch.record(side.step)(*batch(seat))


def with_hook(seat):
    side = training(seat)
    side.model.register_comm_hook(None, fp16_compress_hook)
    return side


def with_collective(seat):
    side = training(seat)
    side.model.module.register_forward_hook(lambda _, __, y: dist.all_reduce(y.detach()))
    return side


def with_unused_weight(seat):
    def make_model(device):
        model = classifier(device)
        model.spare = nn.Parameter(torch.zeros(2, device=device))
        return model

    return training(seat, make_model)


def after_eager_forward(seat):
    side = training(seat)
    side.model(batch(seat)[0])
    return side


def with_fsdp(seat):
    model = classifier(seat.device)
    fully_shard(model, mesh=dist.init_device_mesh(torch.device(seat.device).type, (2,)))
    return SimpleNamespace(step=lambda x, _: model(x).sum().backward())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (with_hook, "the communication hook fp16_compress_hook"),
        (functools.partial(training, static_graph=True), "static_graph"),
        (with_collective, "the collective c10d::allreduce_"),
        (with_unused_weight, "no gradient to spare.*find_unused_parameters"),
        (after_eager_forward, "forward pass outside the step"),
        (with_fsdp, "FSDP"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(seat, make, message):
    side = make(seat)
    before = copy.deepcopy(state_of(side))
    with pytest.raises(rp.InvalidState, match=message):
        reprise.torch.record(side.step)(*batch(seat))
    assert_close(state_of(side), before, 0)


def test_join_is_refused_although_the_step_has_a_trace(seat):
    side = training(seat)
    step = reprise.torch.record(side.step)
    step(*batch(seat))
    with pytest.raises(rp.InvalidState, match=r"join\(\)"), side.model.join():
        step(*batch(seat))


def test_the_code_in_the_manual_runs():
    manual = (Path(__file__).parents[3] / "docs/data-parallel.md").read_text(encoding="utf-8")
    code = re.search(r"## With PyTorch.*?```python\n(.*?)```", manual, re.DOTALL)[1]
    model = DistributedDataParallel(classifier("cpu"))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    loader = [batch(seat_on("cpu")) for _ in range(2)]
    exec(code, globals() | {"model": model, "optimizer": optimizer, "loader": loader})
    assert model.module[0].weight.grad is None
    assert_ranks_alike(model)
