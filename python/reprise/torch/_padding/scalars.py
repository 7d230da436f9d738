"""Numbers that differ between the calls of one plan, in small tables on the device."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx

from reprise.torch._expressions import Expression, evaluator
from reprise.torch._fakes import Fakes
from reprise.torch._saved_values import mark_as_common

# By whether they are floating. Each number has a row of 16 bytes, so that it is aligned.
_TABLES = {False: (torch.int64, 2), True: (torch.float32, 4)}


class Scalars:
    """The tables of one step. Each becomes a last input of the graphs that read it."""

    def __init__(self, fakes: Fakes, device: torch.device) -> None:
        self.rows: dict[bool, dict[Expression, int]] = {}
        self.narrowed: set[tuple[Expression, torch.dtype]] = set()
        """Numbers that eager PyTorch would refuse if the dtype could not hold them."""
        self._fakes = fakes
        self._device = device
        self._inputs: dict[tuple[fx.Graph, bool], fx.Node] = {}

    def place(self, graph: fx.Graph, number: Expression, is_float: bool) -> tuple[fx.Node, int]:
        """Returns the table that has the number, and its row."""
        rows = self.rows.setdefault(is_float, {})
        row = rows.setdefault(number, len(rows))
        return self.table(graph, is_float), row

    def table(self, graph: fx.Graph, is_float: bool) -> fx.Node:
        """Returns the graph's input, with the rows that there are so far."""
        if (graph, is_float) not in self._inputs:
            with graph.inserting_before(next(iter(graph.nodes))):
                self._inputs[graph, is_float] = graph.placeholder("scalars")
        dtype, width = _TABLES[is_float]
        node = self._inputs[graph, is_float]
        mark_as_common(node, is_float)
        shape = (len(self.rows[is_float]), width)
        node.meta["val"] = self._fakes.empty(shape, (width, 1), dtype, self._device)
        return node


class Table:
    """Makes one table at each call."""

    def __init__(self, symbols: Sequence[Any], scalars: Scalars, is_float: bool) -> None:
        self._dtype, width = _TABLES[is_float]
        rows = scalars.rows[is_float]
        self._narrowed = evaluator(symbols, [x for x in scalars.narrowed if x[0] in rows])
        self._evaluate = evaluator(symbols, [[row, *[0] * (width - 1)] for row in rows])
        # For each stream, the table and what was last sent to it.
        self._kept: dict[int | None, tuple[Tensor, Any]] = {}

    def new(self, values: Sequence[float], device: torch.device) -> Tensor:
        return self._on_host(self._rows(values)).to(device, non_blocking=True)

    def kept(self, values: Sequence[float], device: torch.device, stream: int | None) -> Tensor:
        """Returns the same tensor each time, which serves until the next call on that stream."""
        rows = self._rows(values)
        table, sent = self._kept.get(stream, (None, None))
        if table is None:
            with torch.inference_mode(False):
                table = self.new(values, device)
        elif rows != sent:
            # From memory that is not pinned, CUDA takes the bytes at once and does not wait.
            table.copy_(self._on_host(rows), non_blocking=True)
        self._kept[stream] = table, rows
        return table

    def _rows(self, values: Sequence[float]) -> Any:
        for number, dtype in self._narrowed(*values):
            torch.full((2,), number, dtype=dtype, device="cpu")  # It raises eager's own error.
        return self._evaluate(*values)

    def _on_host(self, rows: Any) -> Tensor:
        return torch.tensor(rows, dtype=self._dtype, device="cpu")
