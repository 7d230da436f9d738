"""The sweep of bench/sweep counts, judges and ranks problems rightly."""

import dataclasses
import json
import math
import subprocess
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
SWEEP = Path(__file__).parents[3] / "bench" / "sweep"
sys.path.append(str(SWEEP))

import problems  # noqa: E402
from architectures import Architecture, Size  # noqa: E402
from checks import find_fault  # noqa: E402
from floors import Ceilings, floor, flops, moved_bytes  # noqa: E402
from operands import random_inputs  # noqa: E402
from problems import Constant, Entry, Operand, Problem  # noqa: E402
from recorder import record_step  # noqa: E402
from report import Row, goals, ranked, read_rows  # noqa: E402
from sampling import spread_over_kinds  # noqa: E402
from sides import InReprise  # noqa: E402

import reprise.torch  # noqa: E402


def dense(*shape, dtype="float32"):
    return Operand(dtype, shape, torch.empty(shape, device="meta").stride())


def unary(op, *shape):
    return Problem(f"{op}.default", {"self": dense(*shape)}, (dense(*shape),))


def fault_of(problem, found, expected):
    return find_fault(problem, [found], [expected], lambda: [expected.double()])


@pytest.fixture(scope="module")
def recorded():
    def build(_):
        return torch.nn.Sequential(
            torch.nn.Conv2d(4, 8, 3),
            torch.nn.BatchNorm2d(8),
            *(torch.nn.Conv2d(8, 8, 3, padding=1, groups=8) for _ in range(2)),
            torch.nn.ReLU(inplace=True),
            torch.nn.Dropout(0.25),
            torch.nn.MaxPool2d(2),
        )

    def loss(model, size):
        images = torch.empty(size.batch, 4, size.length, size.length, device="cuda")
        return model(images).float().mean()

    size = Size(3, 12)
    return record_step(Architecture("net", build, loss, size, size), size, "net")


def test_a_step_is_recorded_under_the_gpus_autocast_with_each_pass_apart(recorded):
    kinds = {entry.problem.kind: entry for entry in recorded}
    for kind in ("", " dgrad", " wgrad"):
        entry = kinds[f"depthwise convolution{kind}"]
        assert entry.calls == {"net": 2}
        assert entry.problem.arguments["weight"].dtype == "bfloat16"
    assert kinds["batch_norm backward"].problem.wanted == ("input", "weight", "bias")
    assert {"relu", "dropout backward", "max_pool2d backward", "convolution wgrad"} <= set(kinds)
    # The images need no gradient, and views are no work.
    assert not {"convolution dgrad", "expand", "detach"} & set(kinds)


def test_the_command_checks_and_times_every_recorded_problem(recorded, device_name, tmp_path):
    files = [tmp_path / "problems.json", tmp_path / "results"]
    problems.save(recorded, files[0])
    options = ["--device", device_name.partition(":")[0], "--workers", "1", "--patience", "600"]
    subprocess.run([sys.executable, SWEEP / "sweep.py", *files, *options], check=True)
    rows = read_rows(files[1:])
    assert {row.key for row in rows} == {entry.problem.key for entry in recorded}
    assert all(row.reprise_us and row.pytorch_us and not row.fault for row in rows)


def test_a_backward_problem_does_its_work_in_the_timed_call(recorded):
    problem = next(e.problem for e in recorded if e.problem.kind == "batch_norm backward")
    inputs = random_inputs(problem, "cpu")
    call = InReprise(problem, inputs, "cpu").bind(inputs)
    with reprise.torch.coverage() as covered:
        call()
    assert covered.lowered["batch_norm_backward"] == 1


def test_a_file_gives_back_its_problems(recorded, tmp_path):
    arguments = {"self": dense(2), "dtype": Constant("bool"), "max": math.inf, "size": ()}
    entries = [*recorded, Entry(Problem("any.default", arguments, (dense(2),)), {"a": 1})]
    problems.save(entries, tmp_path / "problems.json")
    assert problems.load(tmp_path / "problems.json") == entries


def test_bytes_leave_out_repeats_gaps_and_rows_that_are_not_read():
    repeated, gapped = Operand("float32", (4, 8), (0, 1)), Operand("bfloat16", (4, 8), (100, 1))
    add = Problem("add.Tensor", {"self": repeated, "other": gapped}, (dense(4, 8),))
    assert moved_bytes(add) == 8 * 4 + 32 * 2 + 32 * 4
    lookup = {"weight": dense(1000, 8), "indices": dense(3, dtype="int64")}
    assert moved_bytes(Problem("embedding.default", lookup, (dense(3, 8),))) == 96 + 24 + 96
    assert moved_bytes(unary("zeros_like", 10)) == 40


def test_each_pass_of_a_depthwise_convolution_moves_two_images_and_a_filter(recorded):
    passes = [entry.problem for entry in recorded if entry.problem.kind.startswith("depthwise")]
    image = 3 * 8 * 10 * 10
    assert [flops(problem) for problem in passes] == [2 * image * 9] * 3
    assert [moved_bytes(problem) // 2 - 2 * image for problem in passes] == [72 + 8, 72, 72]


def test_a_floor_is_the_longer_of_bytes_and_flops():
    def matmul(rows):
        arguments = {"self": dense(rows, 100), "mat2": dense(100, 100)}
        return Problem("mm.default", arguments, (dense(rows, 100),))

    ceilings = Ceilings(1e6, {"float32": 1e7, "bfloat16": 1e9})
    assert dataclasses.astuple(floor(matmul(1), ceilings)) == (pytest.approx(40800), True)
    assert dataclasses.astuple(floor(matmul(100), ceilings)) == (pytest.approx(200000), False)


def test_causal_attention_counts_only_the_pairs_that_it_keeps():
    arguments = dict.fromkeys(("query", "key", "value"), dense(2, 3, 4, 8)) | {"is_causal": True}
    problem = Problem("scaled_dot_product_attention.default", arguments, (dense(2, 3, 4, 8),))
    assert flops(problem) == 6 * 10 * 2 * 2 * 8


def test_a_wrong_or_unwritten_result_is_a_fault():
    problem = unary("relu", 1000)
    expected = torch.linspace(1, 2, 1000)
    assert fault_of(problem, expected * (1 + 1e-6), expected) is None
    assert "relative error" in fault_of(problem, expected * 1.001, expected)
    assert "nan" in fault_of(problem, expected.where(expected < 2, math.nan), expected)
    assert "not torch.float32" in fault_of(problem, expected.bfloat16(), expected)
    assert "1 of 2" in fault_of(problem, torch.tensor([1, 2]), torch.tensor([1, 3]))


def test_a_result_that_is_nearer_the_exact_one_than_pytorchs_passes():
    exact = torch.ones(4)
    assert find_fault(unary("sum", 4), [exact], [exact * 1.01], lambda: [exact.double()]) is None


def test_draws_are_judged_by_their_statistics():
    torch.manual_seed(0)
    problem = unary("dropout", 10_000)
    first, second, other = (torch.dropout(torch.ones(10_000), p, True) for p in (0.1, 0.1, 0.2))
    assert fault_of(problem, first, second) is None
    assert "share of zeros" in fault_of(problem, other, second)
    assert "mean" in fault_of(problem, first * 0.9, second)


def test_results_that_the_backend_does_not_write_are_nan(monkeypatch):
    monkeypatch.setattr("reprise.Stage.run", lambda *_: None)
    problem = unary("neg", 64)
    inputs = random_inputs(problem, "cpu")
    assert InReprise(problem, inputs, "cpu").first_call(inputs)[0].isnan().all()


ROWS = [
    Row("short", "add", "", {"a": 1}, 1, True, reprise_us=10, pytorch_us=2),
    Row("slow", "mm", "", {"a": 1}, 10, False, reprise_us=130, pytorch_us=100),
    Row("far", "add", "", {"a": 2, "b": 3}, 10, True, reprise_us=30, pytorch_us=40),
    Row("good", "add", "", {"a": 9}, 30, True, reprise_us=40, pytorch_us=40),
    Row("failed", "add", "", {"a": 1}, 1, True, error="it raised"),
]


def test_rows_are_ranked_by_the_time_that_all_their_calls_lose():
    losses = [(row.key, row.lost_us) for row in ranked(ROWS)]
    assert losses == [("far", 50), ("slow", 30), ("short", 8), ("good", 0)]


def test_the_goals_count_long_problems_only():
    assert [row.key for row in ROWS if row.is_miss] == ["slow", "far", "failed"]
    assert "Of 3 that take 20 µs or more, 1 are over" in goals(ROWS)
    assert "Of the 2 bandwidth-bound ones among them, 1 (50.0%)" in goals(ROWS)


def test_the_results_of_a_killed_run_can_be_read(tmp_path):
    lines = [{"device": "CPU"}, *map(dataclasses.asdict, ROWS)]
    (tmp_path / "results").write_text("\n".join(map(json.dumps, lines))[:-5])
    assert read_rows([tmp_path / "results"]) == ROWS[:-1]


def test_a_sample_has_every_kind_before_any_twice_and_follows_its_seed():
    entries = [Entry(unary("neg", size)) for size in range(1, 30)] + [Entry(unary("exp", 1))]
    order = spread_over_kinds(entries, seed=1)
    assert {entry.problem.kind for entry in order[:2]} == {"neg", "exp"}
    assert order == spread_over_kinds(entries[::-1], seed=1) != spread_over_kinds(entries, seed=2)
