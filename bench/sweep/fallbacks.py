#!/usr/bin/env python3
"""Lists the calls of collected problems that the backend leaves in PyTorch, and why. Needs no GPU.

It traces on fake CPU tensors, so attention is traced as PyTorch would run it on the CPU. The exit
status is 1 if there is such a call.
"""

import argparse
import sys
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import problems
from backend_hooks import calls_left_in_pytorch
from operands import empty
from problems import Entry, Operand, Problem
from sides import traced_function, with_wanted_gradients
from torch._subclasses import FakeTensorMode

# Any size or factor is lowered as any other is.
_SIZES = ("size", "shape", "sizes", "start", "end", "index", "num_weights", "groups", "other")


def _outline(name: str, value: Any) -> Hashable:
    if isinstance(value, Operand):
        return value.dtype, len(value.shape), value.extent == value.size
    if isinstance(value, tuple):
        return frozenset(_outline(name, item) for item in value)
    if isinstance(value, float) or (isinstance(value, int) and name.endswith(_SIZES)):
        return type(value), value == 0
    return min(max(value, -1), 2) if isinstance(value, int) else str(value)


def _refusals(problem: Problem) -> set[tuple[str, str]]:
    forms = [form for *_, form in problem.operands()] + [problem.gradient]
    with FakeTensorMode():
        inputs = with_wanted_gradients(problem, [empty(form, "cpu") for form in forms if form])
    try:
        return set(calls_left_in_pytorch(traced_function(problem, "cpu"), inputs))
    except Exception as error:
        return {(problem.op, f"tracing fails: {str(error).splitlines()[0]}")}


def main() -> None:
    """Runs the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", type=Path, help="what collect.py wrote")
    entries = problems.load(parser.parse_args().problems)
    # One problem is traced for all that differ only in their sizes.
    alike: dict[Hashable, list[Entry]] = {}
    for entry in entries:
        problem = entry.problem
        outlines = tuple((name, _outline(name, x)) for name, x in problem.arguments.items())
        alike.setdefault((problem.op, problem.kind, problem.wanted, outlines), []).append(entry)
    refused: dict[tuple[str, str], list[Entry]] = {}
    for group in alike.values():
        for refusal in _refusals(group[0].problem):
            refused.setdefault(refusal, []).extend(group)
    for (op, reason), group in sorted(refused.items()):
        models = sorted({model.partition(":")[0] for entry in group for model in entry.calls})
        print(f"{op}: {reason}\n  {len(group)} problems, in {', '.join(models)}")
        for problem in {entry.problem.op: entry.problem for entry in group}.values():
            print(f"  such as {problem.op} {problem}")
    count = len({entry.problem.key for group in refused.values() for entry in group})
    print(f"{count} of {len(entries)} problems leave a call in PyTorch ({len(alike)} were traced).")
    sys.exit(bool(refused))


if __name__ == "__main__":
    main()
