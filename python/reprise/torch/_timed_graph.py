"""Gives an assembled graph a second form, which marks the time at each of its calls and stages."""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import fx

from reprise.torch import _profiling
from reprise.torch._block_timer import BlockTimer
from reprise.torch._division import Division
from reprise.torch._joined_profile import Label
from reprise.torch._labels import module_path, source_line
from reprise.torch._launch import Launch
from reprise.torch._nodes import op_name
from reprise.torch._time_accounts import Site


class TimedGraph:
    """`work` has the launch, or the traced call, behind those nodes of `graph` that do any."""

    def __init__(
        self, source: Division, graph: fx.Graph, work: Mapping[fx.Node, Launch | fx.Node]
    ) -> None:
        self._source = source
        self._graph = graph
        self._work = work
        self._plain = fx.GraphModule(source.module, graph).forward
        self._timed: _profiling.MarkedGraph | None = None

    def run(self, inputs: list[Any], take: object) -> Any:
        if not _profiling.open_blocks:
            return self._plain(inputs, take)
        return _profiling.run_graph(self._plain, self._marked, inputs, take)

    def _marked(self, timer: BlockTimer) -> _profiling.MarkedGraph:
        if self._timed is None:
            with timer.paused():
                self._timed = _Marker(self._source).mark(self._graph, self._work)
        return self._timed


class _Marker:
    def __init__(self, source: Division) -> None:
        self._source = source
        calls = [node for part in source.parts for node in part.nodes]
        first = next(filter(source_line, calls), calls[0] if calls else None)
        phase = source.phase.name
        line = _line_of(first) if first else ""
        # It must survive the tracing of the same code for other sizes.
        self._key = (phase, line, module_path(first), op_name(first)) if first else (phase,)
        self._before = Label(f"host/before {phase}", "host", phase, line)
        self._within = Label(f"host/within {phase}", "host", phase, line)
        self._reasons = {(f.op, f.module, f.source): f.reason for f in source.coverage.fallbacks}
        self._counts: Counter[Hashable] = Counter()

    def mark(
        self, plain: fx.Graph, work: Mapping[fx.Node, Launch | fx.Node]
    ) -> _profiling.MarkedGraph:
        graph = fx.Graph()
        copies: dict[fx.Node, fx.Node] = {}
        for node in plain.nodes:
            what = work.get(node)
            if isinstance(what, fx.Node):
                graph.call_function(_Hook(self._site_of_call(what)).begin_call)
            copies[node] = graph.node_copy(node, copies.__getitem__)
            if isinstance(what, fx.Node):
                graph.call_function(_end_call)
            elif what is not None:
                site = Site(self._place("stage"), self._gap(), self._within, what.stage)
                copies[node].target = what.through(_Hook(site).run_stage).run
        function = fx.GraphModule(self._source.module, graph).forward
        return _profiling.MarkedGraph(function, self._key, self._source.device, self._before)

    def _site_of_call(self, node: fx.Node) -> Site:
        op, module, line = op_name(node), module_path(node), _line_of(node)
        reason = self._reasons.get((op, module, line))
        label = Label(
            f"{module}/{op}" if module else op,
            op,
            node.meta.get("phase", self._source.phase).name,
            line,
            f"stays in PyTorch: {reason}" if reason else "",
        )
        return Site(self._place(label), self._gap(), label)

    def _place(self, what: Hashable) -> Hashable:
        self._counts[what] += 1
        return self._key, what, self._counts[what]

    def _gap(self) -> Label:
        return self._before if self._counts.total() == 1 else self._within


@dataclass(frozen=True, eq=False)
class _Hook:
    """FX can name a method, but no partial function."""

    site: Site

    def begin_call(self) -> None:
        _profiling.open_blocks[0].timer.begin_call(self.site)

    def run_stage(self, addresses: list[int]) -> None:
        _profiling.open_blocks[0].timer.run_stage(self.site, addresses)


def _end_call() -> None:
    _profiling.open_blocks[0].timer.end_call()


def _line_of(node: fx.Node) -> str:
    line = source_line(node)
    return f"{Path(line[0]).name}:{line[1]}" if line else ""
