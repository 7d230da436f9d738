"""Gives each call of a graph with symbolic sizes the step for its range."""

import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import fx

import reprise as rp
from reprise.torch._devices import Settings
from reprise.torch._division import Division
from reprise.torch._fakes import Fakes
from reprise.torch._padding import (
    NotPaddableError,
    PaddedGraph,
    Ranges,
    pad_graphs,
    size_symbols,
)
from reprise.torch._progress import progress
from reprise.torch._step import Step

# How many ranges of one graph keep their plans. The least recently used is dropped.
MAX_RANGES = 64
# How many sets of sizes keep a plan without padding.
MAX_STEPS = 8
# Where padding would cost an op its kernel, so many sets of sizes get plans of their own first.
SIZES_BEFORE_SLOW_PADDING = 8


class PaddedStep(NamedTuple):
    step: Step
    graphs: Sequence[PaddedGraph]
    planned: tuple[float, ...]
    """The value of each symbol."""
    places: dict[Settings, Any]
    """For the caller, to note where the inputs go."""


class PaddedSteps:
    """`modules` are a graph, or a forward and its backward graph with their `saved` tensors."""

    def __init__(
        self,
        modules: Sequence[fx.GraphModule],
        fakes: Fakes,
        symbols: Sequence[Any],
        *,
        saved: Mapping[int, int] | None = None,
        is_recorded: bool = False,
    ) -> None:
        self._modules = modules
        self._fakes = fakes
        self._symbols = symbols
        self._saved = saved
        self._is_recorded = is_recorded
        in_shapes = size_symbols(modules) if symbols else set()
        self._places = [i for i, symbol in enumerate(symbols) if symbol in in_shapes]
        self._size_symbols = [symbols[i] for i in self._places]
        self._refusal = ""
        self._met: set[tuple[int, ...]] = set()
        self._steps: dict[bool, dict[tuple[int, ...], PaddedStep]] = {True: {}, False: {}}

    def in_range(self, values: Sequence[float]) -> PaddedStep | None:
        """Counts a call. Returns nothing if it is better served by a plan for its own sizes."""
        if not self._places or (padded := self._padded) is None:
            self._count_refusal(values)
            return None
        graphs, ranges, is_slower = padded
        sizes = self._sizes_in(values)
        if ranges.has_earned_own_plan(sizes):
            return None
        if is_slower and (sizes in self._met or len(self._met) < SIZES_BEFORE_SLOW_PADDING):
            self._met.add(sizes)
            return None
        return self._step(graphs, ranges.bounds(sizes), values, is_padded=True)

    def exact(self, values: Sequence[float]) -> PaddedStep:
        """Returns the step in which only the numbers that are in no shape may vary."""
        return self._step(self._unpadded, self._sizes_in(values), values, is_padded=False)

    def decline(self, reason: str) -> None:
        """From now on, each set of sizes gets its own plan."""
        self._refusal, self._padded = reason, None

    def _sizes_in(self, values: Sequence[float]) -> tuple[int, ...]:
        return tuple([int(values[place]) for place in self._places])

    def _count_refusal(self, values: Sequence[float]) -> None:
        if self._refusal and len(self._met) <= MAX_STEPS:
            self._met.add(self._sizes_in(values))
            if len(self._met) > MAX_STEPS:
                warnings.warn(
                    f"Reprise plans this step anew for each set of sizes, since {self._refusal}. "
                    "Pad its inputs to a few sizes.",
                    stacklevel=1,
                )

    @functools.cached_property
    def _padded(self) -> tuple[list[PaddedGraph], Ranges, bool] | None:
        try:
            graphs = self._pad(self._size_symbols)
        except NotPaddableError as error:
            self._refusal = str(error)
            return None
        factors = set().union(*(graph.factors for graph in graphs))
        ranges = Ranges(self._fakes.mode.shape_env, self._size_symbols, factors)
        return graphs, ranges, graphs[0].is_slower

    @functools.cached_property
    def _unpadded(self) -> list[PaddedGraph]:
        return self._pad((), fixed=self._size_symbols)

    def _pad(self, padded: Sequence[Any], fixed: Sequence[Any] = ()) -> list[PaddedGraph]:
        modules, symbols = self._modules, self._symbols
        with progress("padding the step"):
            return pad_graphs(modules, self._fakes, symbols, padded, fixed=fixed, saved=self._saved)

    def _step(
        self,
        graphs: Sequence[PaddedGraph],
        sizes: tuple[int, ...],
        values: Sequence[float],
        *,
        is_padded: bool,
    ) -> PaddedStep:
        steps = self._steps[is_padded]
        found = steps.pop(sizes, None)
        if found is None:
            planned = list(values)
            for place, size in zip(self._places, sizes, strict=True):
                planned[place] = size
            bindings = dict(zip(self._symbols, planned, strict=True))
            phases = (rp.Phase.forward, rp.Phase.backward)
            with progress("planning the step"):
                divisions = [
                    Division(graph.module, bindings, phase, in_order=self._is_recorded)
                    for graph, phase in zip(graphs, phases, strict=False)
                ]
            found = PaddedStep(
                Step(*divisions, uses_arena=self._is_recorded), graphs, tuple(planned), {}
            )
            if len(steps) == (MAX_RANGES if is_padded else MAX_STEPS):
                del steps[next(iter(steps))]
        steps[sizes] = found
        return found
