"""`reprise.torch.profile` reports a whole step under the user's own names."""

import gc
import inspect
import json
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch
from against_eager import compiled, random
from torch import Tensor, nn
from torch._dynamo.utils import counters
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils.flop_counter import FlopCounterMode

import reprise as rp
import reprise.torch
from reprise.torch import _padded_steps, _profiling, _time_marks
from reprise.torch._padding.ranges import end_of_range


class Clock:
    """Counts in ticks. A GPU's clock cannot be set, so there a tick is a millisecond of sleep.

    On the CPU a pause only sets the clock forward, by so much that a busy machine's delays vanish.
    """

    def reset(self, device_name: str) -> None:
        self.sleeps = device_name != "cpu"
        self.tick_seconds = 0.001 if self.sleeps else 10.0
        self.skipped_seconds = 0.0

    def seconds(self) -> float:
        return time.perf_counter() + self.skipped_seconds

    def pause(self, ticks: float) -> None:
        if self.sleeps:
            time.sleep(ticks * self.tick_seconds)
        else:
            self.skipped_seconds += ticks * self.tick_seconds


clock = Clock()


@pytest.fixture
def device_name(device_name: str, monkeypatch: Any) -> str:
    clock.reset(device_name)
    monkeypatch.setattr(_time_marks.HostClock, "mark", lambda _: clock.seconds())
    return device_name


@torch.library.custom_op("test_profile::nap", mutates_args=())
def nap(x: Tensor, ticks_a_row: float) -> Tensor:
    clock.pause(ticks_a_row * len(x))
    return x.clone()


nap.register_fake(lambda x, _: torch.empty_like(x))
nap.register_autograd(lambda _, gradient: (gradient, None))


class SlowSgd(torch.optim.SGD):
    def step(self, closure: Any = None) -> Any:
        clock.pause(15)
        return super().step(closure)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.up = nn.Linear(8, 8)

    def forward(self, x: Tensor) -> Any:
        return self.up(x).atan()


class Napping(nn.Module):
    def forward(self, x: Tensor) -> Any:
        return nap(x, 5.0)


def model(device_name: str, *more: nn.Module, **options: Any) -> Any:
    layers = nn.Sequential(Block(), nn.Sequential(Block()), *more)
    return compiled(layers.to(device_name), **options)


def ticks(profile: rp.Profile, name: str = "") -> float:
    """Of the nodes whose names start so."""
    nodes = [node for node in profile.nodes if node.name.startswith(name)]
    return sum(node.time.alone.median for node in nodes) / 1e6 / clock.tick_seconds


def node_of(profile: rp.Profile, name: str) -> rp.NodeProfile:
    [node] = [node for node in profile.nodes if node.name == name]
    return node


def profile_of(step: Callable[[int], object], count: int, **options: Any) -> rp.Profile:
    with reprise.torch.profile(**options) as session:
        for number in range(count):
            step(number)
    return session.report()


def wall_ticks(step: Callable[[int], object], count: int, device_name: str) -> float:
    """The least of three means, as other work on the machine only lengthens one."""
    wait = torch.cpu.synchronize if device_name == "cpu" else torch.cuda.synchronize
    means = []
    for _ in range(3):
        wait()
        start = clock.seconds()
        for number in range(count):
            step(number)
        wait()
        means.append((clock.seconds() - start) / clock.tick_seconds / count)
    return min(means)


def about(count: float) -> Any:
    """A sleep ends late."""
    return pytest.approx(1.1 * count, rel=0.15) if clock.sleeps else pytest.approx(count, rel=0.02)


def test_nodes_have_module_paths_and_source_lines(device_name: str, tmp_path: Path) -> None:
    fast, x = model(device_name), random(4, 8, device=device_name)
    with reprise.torch.profile() as session:
        for _ in range(4):
            fast(x).sum().backward()
    session.save(tmp_path / "step.json")

    profile = rp.Profile.load(tmp_path / "step.json")
    products = [node for node in profile.nodes if node.flops > 0 and node.op == "matmul"]
    assert {(node.name.split("/")[0], node.phase) for node in products} == {
        (path, phase)
        for path in ("0.up", "1.0.up")
        for phase in (rp.Phase.forward, rp.Phase.backward)
    }
    line = f"test_profile.py:{inspect.getsourcelines(Block.forward)[1] + 1}"
    assert {node.source for node in products} == {line}
    assert len({node.name for node in profile.nodes}) == len(profile.nodes)
    assert session.coverage.programs == 3
    assert profile.steps == 4
    assert all(node.time.alone.median > 0 for node in products)
    assert "1.0.up" in str(session)

    left = node_of(profile, "1.0/aten::atan")
    assert (left.op, left.source, left.time.alone.calls) == ("aten::atan", line, 4)
    assert left.slow_path == "stays in PyTorch: Reprise has no such op"
    scopes = json.loads(profile.render(rp.ReportFormat.json, by=rp.GroupBy.scope))["rows"]
    assert {("1", 1), ("1.0", 2), ("1.0.up", 3)} <= {(row["name"], row["depth"]) for row in scopes}
    # Planning runs ops on fake tensors, which are no part of the step.
    eager = {node.op for node in profile.nodes if node.name.startswith("eager/")}
    assert "aten::sum" in eager
    assert not eager & {"aten::atan", "aten::addmm", "aten::mm"}


@pytest.mark.parametrize(("steps", "every"), [(1, 1), (3, 1), (6, 1), (6, 4)])
def test_the_parts_of_a_step_add_up_to_its_wall_time(
    device_name: str, steps: int, every: int
) -> None:
    fast, x = model(device_name, Napping()), random(4, 8, device=device_name)
    optimizer = SlowSgd(fast.parameters(), 0.1)

    def step(_: int) -> None:
        clock.pause(25)
        optimizer.zero_grad()
        nap(fast(x), 10.0).sum().backward()
        nn.utils.clip_grad_norm_(fast.parameters(), 1.0)
        optimizer.step()

    wall = wall_ticks(step, 1, device_name)
    profile = profile_of(step, steps, every=every)
    assert profile.steps == steps
    assert ticks(profile) == pytest.approx(wall, rel=0.1)
    step_ticks = profile.step.as_run.median / 1e6 / clock.tick_seconds
    assert step_ticks == pytest.approx(ticks(profile), rel=1e-4)
    assert sum(node.time.as_run.median for node in profile.nodes) == pytest.approx(
        profile.step.as_run.median, rel=1e-4
    )
    assert ticks(profile, "eager/test_profile::nap") == about(40)
    assert ticks(profile, "host/before forward") == about(25)
    assert ticks(profile, "2/test_profile::nap") == about(20)
    assert ticks(profile, "optimizer/SlowSgd") == about(15)
    longest = max(profile.nodes, key=lambda node: node.time.alone.median)
    assert longest.source == f"test_profile.py:{inspect.getsourcelines(step)[1] + 3}"
    assert {node.phase for node in profile.nodes if "norm" in node.op} == {rp.Phase.update}


def test_work_that_the_host_does_not_wait_for_adds_up_too(gpu_name: str) -> None:
    clock.reset(gpu_name)
    layers = nn.Sequential(nn.Linear(4096, 4096), nn.GELU(), nn.Linear(4096, 4096)).to(gpu_name)
    fast, x = compiled(layers), torch.randn(4096, 4096, device=gpu_name)
    optimizer = torch.optim.SGD(layers.parameters(), 1e-6)

    def step(_: int) -> None:
        optimizer.zero_grad()
        (fast(x) @ x).mean().backward()
        optimizer.step()

    wall = wall_ticks(step, 10, gpu_name)
    profile = profile_of(step, 20)
    assert ticks(profile) == pytest.approx(wall, rel=0.1)
    assert ticks(profile, "eager/aten::mm") > ticks(profile, "host/")


def test_a_loader_that_stalls_now_and_then_counts_in_full(device_name: str) -> None:
    fast, x = model(device_name), random(4, 8, device=device_name)
    optimizer = torch.optim.SGD(fast.parameters(), 0.1)

    def step(number: int) -> None:
        clock.pause(200 * (number in (4, 5)))
        fast(x).sum().backward()
        optimizer.step()

    step(0)
    assert ticks(profile_of(step, 10), "host/before forward") == about(40)


@pytest.mark.parametrize("in_closure", [False, True])
def test_accumulation_counts_each_graph_as_often_as_it_ran(
    device_name: str, in_closure: bool
) -> None:
    fast, x = model(device_name, Napping()), random(2, 8, device=device_name)
    optimizer = SlowSgd(fast.parameters(), 0.1)

    def accumulate() -> None:
        for _ in range(3):
            fast(x).sum().backward()

    def step(_: int) -> None:
        optimizer.step(accumulate if in_closure else accumulate())

    step(0)
    once = node_of(profile_of(lambda _: fast(x), 1), "0.up/linear")
    profile = profile_of(step, 4)
    assert profile.steps == 4
    assert node_of(profile, "0.up/linear").flops == 3 * once.flops > 0
    assert node_of(profile, "0.up/linear").time.alone.calls == 12
    assert node_of(profile, "eager/aten::sum").time.alone.calls == 12
    assert ticks(profile, "2/test_profile::nap") == about(30)
    assert ticks(profile, "optimizer/") == about(15)


def test_lengths_give_one_report_weighted_by_calls(device_name: str) -> None:
    fast = model(device_name, Napping(), dynamic=True)
    optimizer = torch.optim.SGD(fast.parameters(), 0.1)
    batches = [random(rows, 8, device=device_name) for rows in (2, 2, 12, 2, 4, 2)]

    def step(number: int) -> None:
        nap(fast(batches[number]), 10.0).sum().backward()
        optimizer.step()

    wall = wall_ticks(step, len(batches), device_name)
    of_two_rows = node_of(profile_of(step, 1), "0.up/linear")
    profile = profile_of(step, len(batches))
    assert node_of(profile, "0.up/linear").flops == pytest.approx(2 * of_two_rows.flops)
    assert sum(node.name.startswith("0.up/linear#") for node in profile.nodes) == 0
    assert ticks(profile, "2/test_profile::nap") == about(20)
    assert ticks(profile, "eager/test_profile::nap") == about(40)
    assert ticks(profile) == pytest.approx(wall, rel=0.1)


def test_plans_that_were_dropped_still_count(device_name: str, monkeypatch: Any) -> None:
    monkeypatch.setattr(_padded_steps, "MAX_RANGES", 1)
    fast = compiled(lambda x: x.exp().atan(), dynamic=True)
    sizes = range(2, 42)
    one = node_of(profile_of(lambda _: fast(torch.ones(2, device=device_name)), 1), "exp")
    with reprise.torch.profile() as session:
        for size in sizes:
            fast(torch.ones(size, device=device_name))
            if size % 10 == 0:
                gc.collect()
        assert len(_profiling.open_blocks[0].timer._accounts) < 2 * len(sizes)
    profile = session.report()
    assert profile.steps == node_of(profile, "aten::atan").time.alone.calls == len(sizes)
    planned = sum(map(end_of_range, sizes)) / len(sizes)
    assert node_of(profile, "exp").bytes == pytest.approx(one.bytes / 2 * planned)


def test_what_a_step_is(device_name: str) -> None:
    block, x = compiled(Block().to(device_name)), random(4, 8, device=device_name)
    optimizers = [torch.optim.SGD([weight], 0.1) for weight in block.parameters()]

    def steps_of(*actions: Callable[[], object]) -> int:
        return profile_of(lambda _: [action() for action in actions], 3).steps

    def layers() -> None:
        block(block(x)).sum().backward()

    def recorded() -> None:
        _profiling.note_step()
        block(x)

    def traced_optimizer() -> None:
        with FakeTensorMode():
            torch.optim.SGD([torch.ones(1)], 0.1).step()

    assert steps_of(lambda: block(x), lambda: block(x)) == 6
    assert steps_of(layers) == 3
    assert steps_of(layers, layers, *(optimizer.step for optimizer in optimizers)) == 3
    assert steps_of(recorded, recorded, lambda: block(x), traced_optimizer) == 6
    assert steps_of(recorded, recorded, optimizers[0].step) == 3
    assert steps_of(x.exp) == 1
    with reprise.torch.profile() as session:
        for _ in range(3):
            block(block(x))
            session.step()
    assert session.report().steps == 3
    with pytest.raises(rp.InvalidState, match="after the end"):
        session.step()


@pytest.mark.parametrize("compiles_optimizer", [False, True])
def test_a_profile_changes_neither_results_nor_what_is_compiled(
    device_name: str, compiles_optimizer: bool
) -> None:
    def train(profiled: bool) -> list[Tensor]:
        torch.manual_seed(0)
        layers, x = Block().to(device_name), torch.randn(4, 8, device=device_name)
        optimizer = torch.optim.SGD(layers.parameters(), 0.1, momentum=0.5)

        def learn(x: Tensor) -> None:
            y = layers(x)
            torch._dynamo.graph_break()
            nn.functional.dropout(y).square().sum().backward()
            if compiles_optimizer:
                optimizer.step()

        def step(_: int) -> None:
            optimizer.zero_grad()
            fast(x)
            if not compiles_optimizer:
                optimizer.step()
            with torch.inference_mode():
                evaluate(x).sum()

        evaluate = compiled(layers)
        fast = compiled(learn, fullgraph=False)
        wall_ticks(step, 1, device_name)
        graphs = counters["stats"]["unique_graphs"]
        if profiled:
            profile = profile_of(step, 6)
            assert profile.steps == 6
            assert {node.op for node in profile.nodes} >= {"matmul", "aten::atan", "aten::sum"}
        else:
            wall_ticks(step, 2, device_name)
        assert counters["stats"]["unique_graphs"] == graphs
        return list(layers.parameters())

    torch.testing.assert_close(train(True), train(False))


def test_other_modes_and_errors_leave_the_dispatcher_as_it_was(device_name: str) -> None:
    fast, x = model(device_name), random(4, 8, device=device_name)
    optimizer = torch.optim.SGD(fast.parameters(), 0.1)
    with reprise.torch.profile() as session:
        for _ in range(4):
            with FlopCounterMode(display=False) as counter:
                x @ x.T
                optimizer.step()
                x @ x.T
            assert counter.get_total_flops() == 2 * 2 * 4 * 8 * 4
            with torch.inference_mode():
                optimizer.step()
            with pytest.raises(ZeroDivisionError):
                optimizer.step(lambda: 1 / 0)
            fast(x).sum().backward()
    assert torch._C._len_torch_dispatch_stack() == 0
    assert node_of(session.report(), "0.up/linear").time.alone.calls == 4

    bad = compiled(lambda x: torch.linalg.cholesky(x.exp() - 9))
    with pytest.raises(RuntimeError, match="positive-definite"), reprise.torch.profile() as session:
        bad(torch.ones(2, 2, device=device_name))
    assert torch._C._len_torch_dispatch_stack() == 0
    assert any(node.op == "aten::linalg_cholesky_ex" for node in session.report().nodes)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_loaders_workers_time_nothing(device_name: str) -> None:
    def collate(_: object) -> Tensor:
        return torch.ones(4, 8) * torch._C._len_torch_dispatch_stack()

    fast = model(device_name)
    loader = torch.utils.data.DataLoader(
        range(3), num_workers=1, collate_fn=collate, multiprocessing_context="fork"
    )
    with reprise.torch.profile() as session:
        for batch in loader:
            assert not batch.any()
            fast(batch.to(device_name))
    assert session.report().steps == 3


def test_a_long_block_takes_no_more_memory_than_a_short_one(device_name: str) -> None:
    fast, x = compiled(lambda x: x.exp().atan()), torch.ones(4, device=device_name)
    fast(x)
    with reprise.torch.profile() as session:
        tracemalloc.start()
        used = []
        for steps, ops in ((300, 2100), (1500, 8240)):
            for _ in range(steps):
                fast(x).neg()
            for _ in range(ops):
                x.abs()
            gc.collect()
            used.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    assert used[1] < used[0] + 400_000, "the marks alone would take 2 MB"
    assert node_of(session.report(), "eager/aten::abs").time.alone.calls == 10_340


def test_a_report_inside_the_block_is_no_part_of_it(device_name: str) -> None:
    fast, x = compiled(lambda x: nap(x.exp(), 10.0)), torch.ones(4, device=device_name)
    fast(x)
    with reprise.torch.profile(kernels=True) as session:
        for count in range(1, 4):
            fast(x)
            assert session.report().steps == count
    profile = session.report()
    assert ticks(profile) == about(40)
    assert node_of(profile, "exp").kernels or any("kernels" in n.lower() for n in profile.notes)


def test_blocks_follow_each_other_and_do_not_nest(device_name: str) -> None:
    fast, x = compiled(torch.exp), random(4, device=device_name)
    for _ in range(2):
        with reprise.torch.profile() as session:
            fast(x)
            with pytest.raises(rp.InvalidState, match="do not nest"), reprise.torch.profile():
                pass
        assert session.report().steps == 1


def test_an_empty_block_says_that_nothing_was_timed() -> None:
    with reprise.torch.profile() as session:
        pass
    with pytest.raises(rp.InvalidState, match="nothing was timed"):
        session.report()
    with pytest.raises(rp.InvalidArgument, match="every is 0"), reprise.torch.profile(every=0):
        pass


def test_a_weights_cast_is_not_named_after_the_decay_that_reads_the_same_weight() -> None:
    model = nn.Sequential(nn.Linear(512, 512), nn.GELU(), nn.Linear(512, 512))
    optimizer = torch.optim.AdamW(model.parameters())

    @reprise.torch.record
    def step(x: Tensor) -> None:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(x).float().square().mean()
        loss.backward()
        optimizer.step()

    with reprise.torch.profile() as profile:
        for _ in range(4):
            step(torch.ones(8, 512))
    nodes = json.loads(profile.report().json())["nodes"]
    casts = [
        node
        for node in nodes
        if node["writes"] == ["bfloat16[512, 512]"] and not node["flops"] > 1e6
    ]
    assert casts
    assert {node["phase"] for node in casts} <= {"forward", "backward"}
