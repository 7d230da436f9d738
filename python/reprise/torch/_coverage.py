"""Shows which ops ran in Reprise, and why the others did not."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import fx

import reprise as rp
from reprise.torch._keyed import draw_key
from reprise.torch._labels import module_path, source_line
from reprise.torch._nodes import is_pick, op_name


@dataclass(frozen=True)
class Fallback:
    """One call that stays in PyTorch."""

    op: str
    """As "aten::sort"."""
    reason: str
    phase: rp.Phase
    module: str
    """As `named_modules` has it. Empty outside any module."""
    source: str
    """As "model.py:41". Empty if it is unknown."""


@dataclass(eq=False)
class Coverage:
    """The calls of compiled graphs. A graph counts once for each set of sizes that it ran with."""

    lowered: Counter[str] = field(default_factory=Counter)
    """How many calls of each op are in Reprise. Most views cost nothing and are left out."""
    fallbacks: list[Fallback] = field(default_factory=list)
    programs: int = 0
    """How many programs the calls in Reprise make up. PyTorch's calls run between them."""

    def __str__(self) -> str:
        lines = [
            f"Calls in Reprise: {self.lowered.total()}, in programs: {self.programs}. "
            f"Calls in PyTorch: {len(self.fallbacks)}."
        ]
        groups: dict[tuple[str, str], list[Fallback]] = {}
        for fallback in self.fallbacks:
            groups.setdefault((fallback.op, fallback.reason), []).append(fallback)
        for (op, reason), calls in groups.items():
            place = ", ".join(filter(None, [calls[0].module, calls[0].source]))
            lines.append(f"{len(calls):5} {op}: {reason}" + (f" (first: {place})" if place else ""))
        return "\n".join(lines)


# For each open `coverage` block, the graphs that it has counted. Not of one thread, as PyTorch has
# threads of its own for the backward pass.
_open: dict[Coverage, set[Coverage]] = {}


@contextlib.contextmanager
def coverage() -> Iterator[Coverage]:
    """Counts the calls of the compiled graphs that run inside the block, on any thread."""
    total = Coverage()
    _open[total] = set()
    try:
        yield total
    finally:
        del _open[total]


def note_run(graph: Coverage) -> None:
    """Adds a graph that is about to run to each open block."""
    for total, counted in list(_open.items()):
        if graph not in counted:
            counted.add(graph)
            total.lowered += graph.lowered
            total.fallbacks += graph.fallbacks
            total.programs += graph.programs


def run_eagerly(module: fx.GraphModule, reason: str) -> Callable[..., Any]:
    """Returns a function that leaves all calls of one of Dynamo's graphs in PyTorch."""
    calls = [node for node in module.graph.nodes if node.op.startswith("call_")]
    covered = Coverage(fallbacks=describe_refusals(dict.fromkeys(calls, reason), rp.Phase.forward))

    def run(*inputs: Any) -> Any:
        note_run(covered)
        return module.forward(*inputs)

    return run


def describe_refusals(refusals: Mapping[fx.Node, str], phase: rp.Phase) -> list[Fallback]:
    """Returns the calls that stay in PyTorch as a user sees them."""
    fallbacks = []
    for node, reason in refusals.items():
        if not is_pick(node) and node.target is not draw_key:
            line = source_line(node)
            source = f"{Path(line[0]).name}:{line[1]}" if line else ""
            own_phase = node.meta.get("phase", phase)
            fallbacks.append(Fallback(op_name(node), reason, own_phase, module_path(node), source))
    return fallbacks
