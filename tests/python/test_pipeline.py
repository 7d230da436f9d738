"""The environment shows and steers the passes."""

import re
from pathlib import Path

import pytest

import reprise as rp


def step(x, weight):
    with rp.Scope("layer"):
        return rp.tanh(rp.relu(rp.linear(x, weight)) * 2)


def plan(device):
    return device.record(step).plan([device.zeros([4, 8]), device.zeros([8, 8])])


def test_each_pass_leaves_a_dump_with_names_and_lines(device, tmp_path, monkeypatch):
    monkeypatch.setenv("REPRISE_DUMP", str(tmp_path / "new folder"))
    plan(device)
    plan(device)
    first, second = sorted((tmp_path / "new folder").iterdir())
    assert (first.name, second.name) == ("step-1", "step-2")
    dumps = {path.stem[3:]: path.read_text(encoding="utf-8") for path in sorted(first.iterdir())}
    assert next(iter(dumps)) == "recorded"
    assert list(dumps)[-1] == "plan"
    assert "matmul<relu>" not in dumps["recorded"]
    assert "matmul<relu>" in dumps["fuse_epilogues"]
    assert len(dumps["fuse_elementwise"].splitlines()) == 2
    for text in dumps.values():
        assert "layer/linear" in text
        assert f"test_pipeline.py:{step.__code__.co_firstlineno + 2}" in text


def test_a_dump_folder_that_cannot_be_made_is_named(cpu, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("REPRISE_DUMP", str(tmp_path / "file"))
    with pytest.raises(rp.FileError, match=r"REPRISE_DUMP names .*file"):
        plan(cpu)


def test_passes_are_switched_off_by_name(cpu, monkeypatch):
    assert plan(cpu).node_count == 2
    monkeypatch.setenv("REPRISE_WITHOUT", " fuse_epilogues, fuse_elementwise,recompute_cheap,")
    assert plan(cpu).node_count == 4
    monkeypatch.setenv("REPRISE_WITHOUT", "fuse_all")
    with pytest.raises(rp.InvalidArgument, match=r"fuse_all.*none of the passes: share_values"):
        plan(cpu)


def test_the_manual_shows_the_dumps_of_its_example(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/architecture.md").read_text(encoding="utf-8")
    monkeypatch.setenv("REPRISE_DUMP", str(tmp_path))
    (example,) = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    exec(example, {})
    listings = re.findall(r"\*\*`(\d\d-\w+\.txt)`\*\*[^*]*?```text\n(.*?)```", manual, re.DOTALL)
    assert len(listings) == 3
    for name, listing in listings:
        dump = (tmp_path / "step-1" / name).read_text(encoding="utf-8")
        assert re.sub(r"  # .*", "", dump).endswith(listing)
