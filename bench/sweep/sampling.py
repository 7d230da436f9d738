"""Orders problems so that any first part of them is a fair sample."""

import itertools
import random
from collections.abc import Iterable

from floors import Ceilings, floor
from problems import Entry

# Roughly a current data-center GPU. They only weigh problems, so an order holds on any machine.
_NOMINAL = Ceilings(3e12, {"bfloat16": 7e14, "float32": 3.5e14})
# A problem is as likely as its floor is long, within these bounds in microseconds.
_LIGHTEST, _HEAVIEST = 0.5, 20.0


def spread_over_kinds(entries: Iterable[Entry], seed: int) -> list[Entry]:
    """Takes one problem of each kind in turn. Within a kind, long ones tend to come first."""

    def priority(entry: Entry) -> float:
        weight = min(max(floor(entry.problem, _NOMINAL).microseconds, _LIGHTEST), _HEAVIEST)
        return random.Random(f"{seed} {entry.problem.key}").expovariate(weight)

    kinds: dict[str, list[Entry]] = {}
    for entry in sorted(entries, key=priority):
        kinds.setdefault(entry.problem.kind, []).append(entry)
    return [entry for turn in itertools.zip_longest(*kinds.values()) for entry in turn if entry]
