"""`reprise.torch.profile` reports a step under the user's own names."""

import inspect
from pathlib import Path
from typing import Any

import pytest
import torch
from against_eager import compiled, random
from torch import Tensor, nn

import reprise as rp
import reprise.torch


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.up = nn.Linear(8, 8)

    def forward(self, x: Tensor) -> Any:
        return self.up(x).atan()


def model(device_name: str) -> Any:
    return compiled(nn.Sequential(Block(), nn.Sequential(Block())).to(device_name))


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
    line = inspect.getsourcelines(Block.forward)[1] + 1
    assert {node.source for node in products} == {f"test_profile.py:{line}"}
    assert len({node.name for node in profile.nodes}) == len(profile.nodes)
    assert len({node.segment for node in profile.nodes}) == session.coverage.programs == 3
    assert profile.steps == 4
    assert all(node.time.alone.median > 0 for node in products)
    assert "1.0.up" in str(session)
    assert "aten::atan (2)" in profile.notes[-1]


def test_programs_that_ran_unequally_often_are_all_timed(device_name: str) -> None:
    fast, x = model(device_name), random(4, 8, device=device_name)
    with reprise.torch.profile() as session:
        (fast(x) + fast(x)).sum()
        fast(x).sum().backward()
    profile = session.report()
    assert {node.phase for node in profile.nodes} == {rp.Phase.forward, rp.Phase.backward}
    assert len({(n.time.alone.calls > 0, n.time.as_run.calls > 0) for n in profile.nodes}) == 1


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
