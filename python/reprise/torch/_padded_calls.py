"""Runs AOTAutograd's graphs in plans for ranges: pads what comes in, and cuts what goes out."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, fx

from reprise.torch._fakes import Fakes
from reprise.torch._nodes import memory_of, outputs_of, written_operands
from reprise.torch._padded_steps import PaddedStep, PaddedSteps
from reprise.torch._padding import Sizes
from reprise.torch._saved_values import first_saved, saved_positions, wrap_cargo
from reprise.torch._sizes import Symbols, is_symbolic
from reprise.torch._step import PendingBackward


class PaddedCalls:
    def __init__(
        self, forward: fx.GraphModule, backward: fx.GraphModule | None, symbols: Symbols
    ) -> None:
        self._modules = [forward, backward] if backward else [forward]
        self._symbols = symbols
        self._first_saved = first_saved(forward.graph)
        self._output_count = len(outputs_of(forward.graph))

    def step_for(self, values: Sequence[float]) -> "PaddedCall | None":
        found = self._steps.in_range(values) if self._steps else None
        if found is None or (len(self._modules) > 1 and not found.step.handover.private):
            return None
        return PaddedCall(
            found, Sizes(values, found.planned), self._first_saved, self._output_count
        )

    @functools.cached_property
    def _steps(self) -> PaddedSteps | None:
        graphs = [module.graph for module in self._modules]
        values = (node.meta.get("val") for node in graphs[0].nodes)
        mode = next((x.fake_mode for x in values if isinstance(x, Tensor)), None)
        if mode is None:
            return None
        saved = saved_positions(*graphs) if len(graphs) > 1 else None
        steps = PaddedSteps(self._modules, Fakes(mode), self._symbols.names, saved=saved)
        if any(map(_shows_memory, graphs)):
            steps.decline("it writes an input whose sizes vary, or returns views of one tensor")
        return steps


def _shows_memory(graph: fx.Graph) -> bool:
    """Returns whether the caller could tell a copy from a tensor whose sizes vary."""
    outputs = [x for x in outputs_of(graph)[: first_saved(graph)] if isinstance(x, fx.Node)]
    sharers = Counter(map(memory_of, set(outputs)))
    is_forward = not any(
        node.name.startswith("tangents") for node in graph.find_nodes(op="placeholder")
    )
    shown = [x for x, count in sharers.items() if count > 1 or x.op == "placeholder"]
    written = (memory_of(x) for node in graph.nodes for x in written_operands(node))
    return any(is_symbolic(x.meta.get("val")) for x in (*(shown if is_forward else ()), *written))


@dataclass(frozen=True)
class PaddedCall:
    padded: PaddedStep
    sizes: Sizes
    first_saved: int | None
    output_count: int

    def run(self, inputs: list[Any]) -> Sequence[Any]:
        (step, graphs, *_), sizes = self.padded, self.sizes
        for index, region in graphs[0].inputs.items():
            inputs[index] = region.pad(inputs[index], sizes)
        tables = [table.new(sizes.true, step.graph.device) for table in graphs[0].tables]
        inputs += [*tables, sizes]
        outputs = list(step.run(inputs))
        first = len(outputs) if self.first_saved is None else self.first_saved
        for index, way in graphs[0].outputs.items():
            if index < first:
                outputs[index] = graphs[0].unpad(index, outputs[index], sizes)
            elif callable(way):
                # The saved numbers come last, and some tensors before them have been taken out.
                outputs[index - self.output_count] = way(*sizes.true)
        if len(graphs) > 1:
            wrap_cargo(outputs[first], lambda pending: _PaddedBackward(self, pending, tables))
        return outputs


@dataclass(frozen=True)
class _PaddedBackward:
    call: PaddedCall
    pending: PendingBackward
    tables: list[Tensor]

    def run(self, inputs: list[Any]) -> Sequence[Any]:
        graph, sizes = self.call.padded.graphs[1], self.call.sizes
        # From the end, as a carrier may stand for some of the inputs before them.
        for index, region in graph.inputs.items():
            place = index - graph.input_count
            inputs[place] = region.pad(inputs[place], sizes)
        inputs += [*self.tables, sizes]
        return [graph.unpad(i, x, sizes) for i, x in enumerate(self.pending.run(inputs))]
