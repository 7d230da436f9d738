"""Shallow versions of the library models are planned for an H100, and cost no more than they did.

After a change that lowers a figure, run this file to write plans.json again.
"""

import contextlib
import functools
import json
import re
import sys
from pathlib import Path
from unittest import mock

import pytest
import timm
import torch

import reprise as rp
import reprise.torch
from reprise.torch._step import Step

sys.path.append(str(Path(__file__).parents[3] / "bench" / "peers"))

import library_workloads

RECORD = Path(__file__).with_name("plans.json")
# By how much a figure may differ from the record, either way.
SLACK = 0.005
FEW_BLOCKS = {
    "vit": {"depth": 1},
    "swin": {"depths": (2, 1, 1, 1)},
    "timm-resnet50": {"layers": (1, 1, 1, 1)},
    "convnext": {"depths": (1, 1, 1, 1)},
}


class PlannedError(Exception):
    """Ends a call before anything runs."""


def plan_and_stop(step, inputs):
    recorded, stages, block_bytes = step.plan(rp.Device.open("cpu", plan_only=True), inputs)
    sizes = [one.form.layout.extent_bytes if one.is_result else 0 for one in recorded.memories]
    raise PlannedError(step, stages, sizes + block_bytes, len(sizes))


def peak_bytes(stages, sizes, first_block):
    """A block lasts from its first stage to its last, and a result from its first on."""
    peak = 0
    for index in range(len(stages)):
        made = {number for stage in stages[: index + 1] for number in stage.memories}
        needed = {number for stage in stages[index:] for number in stage.memories}
        peak = max(peak, sum(sizes[n] for n in made if n < first_block or n in needed))
    return peak


@contextlib.contextmanager
def few_layers(name):
    create = functools.partial(timm.create_model, **FEW_BLOCKS.get(name, {}))
    with (
        mock.patch.object(timm, "create_model", create),
        mock.patch.object(library_workloads, "_depth", lambda *_: 1),
    ):
        yield


def figures_of(name):
    torch.compiler.reset()
    with few_layers(name):
        # Under this name of the CPU, batches and texts have the sizes that a GPU gets.
        loss = library_workloads.TASKS[name]("cpu:0").loss
    with (
        mock.patch.object(Step, "run", plan_and_stop),
        torch.autocast("cpu", torch.bfloat16, cache_enabled=False),
        pytest.raises(PlannedError) as stop,
    ):
        torch.compile(loss, backend=reprise.torch.backend, fullgraph=True)()
    step, stages, sizes, first_block = stop.value.args
    text = "".join(stage.plan.text() for stage in stages)
    assert "slow path" not in text
    assert not step.graph.coverage.fallbacks
    assert not step.backward.coverage.fallbacks
    return {
        "bytes": sum(map(int, re.findall(r"bytes moved: (\d+)", text))),
        "flops": sum(map(int, re.findall(r"FLOPs: (\d+)", text))),
        "arena_bytes": peak_bytes(stages, sizes, first_block),
    }


@pytest.mark.parametrize("name", library_workloads.TASKS)
def test_a_model_has_its_recorded_floor_and_arena_and_no_slow_path(name):
    recorded = json.loads(RECORD.read_text(encoding="utf-8"))[name]
    assert figures_of(name) == pytest.approx(recorded, rel=SLACK)


if __name__ == "__main__":
    figures = {name: figures_of(name) for name in library_workloads.TASKS}
    RECORD.write_text(json.dumps(figures, indent=2) + "\n", encoding="utf-8")
