"""The body of the program that runs one stage."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

from torch import fx

import reprise as rp
from reprise.torch._forms import DTYPES, arranged, is_packed, known_form
from reprise.torch._labels import module_path, source_line
from reprise.torch._lowerings import lower
from reprise.torch._nodes import first_operand, is_pick, written_operands
from reprise.torch._templates import template


@dataclass(frozen=True)
class Result:
    """A value that is used after its stage."""

    node: fx.Node
    # Otherwise only Reprise reads it, which takes any strides.
    needs_traced_strides: bool
    # If it goes into the stage's block, its index among the backward graph's inputs.
    slot: int | None = None


class Body:
    """The nodes of a stage, with the views that they take."""

    def __init__(
        self,
        nodes: Sequence[fx.Node],
        floating: Container[fx.Node],
        results: Sequence[Result],
        phase: rp.Phase,
    ) -> None:
        self.results = results
        self.inputs: list[fx.Node] = []
        self.nodes: list[fx.Node] = []
        self._phase = phase
        seen: set[fx.Node] = set()

        def add(node: fx.Node) -> None:
            for operand in node.all_input_nodes:
                if operand in seen or operand.target is template:
                    continue
                if operand in floating:
                    add(operand)
                else:
                    seen.add(operand)
                    self.inputs.append(operand)
            seen.add(node)
            self.nodes.append(node)

        for node in nodes:
            add(node)
        self.written = {operand for node in nodes for operand in written_operands(node)}

    def issue(self, device: rp.Device, inputs: Sequence[rp.Tensor]) -> list[rp.Tensor]:
        """Issues the stage's ops, and returns its results without gaps."""
        given = dict(zip(self.inputs, inputs, strict=True))
        values: dict[fx.Node, Any] = {node: _as_traced(node, x) for node, x in given.items()}
        for node in self.inputs:
            if node in self.written:
                # Readers get a copy, as a view of the old value may outlive the write.
                with self._scope(next(iter(node.users))):
                    values[node] = rp.clone(values[node])
        for node in self.nodes:
            if is_pick(node):
                values[node] = values[first_operand(node)][node.args[1]]
            else:
                with self._scope(node):
                    values[node] = lower(node, device, values.get, given.get)
        return [self._deliver(result, values[result.node]) for result in self.results]

    def _deliver(self, result: Result, value: rp.Tensor) -> rp.Tensor:
        if not result.needs_traced_strides and is_packed(value.shape, value.layout.strides):
            return value
        with self._scope(result.node):
            return arranged(value, known_form(result.node).strides)

    def _scope(self, node: fx.Node) -> rp.Scope:
        return rp.Scope(module_path(node), phase=self._phase, source=source_line(node))


def _as_traced(node: fx.Node, tensor: rp.Tensor) -> rp.Tensor:
    """A few of PyTorch's kernels give another dtype than tracing says."""
    form = known_form(node)
    if tensor.shape != form.shape:
        raise rp.InvalidArgument(
            f"PyTorch traced {node.name} as {form.layout}, but it is {tensor.layout}"
        )
    return tensor if tensor.dtype == DTYPES[form.dtype] else rp.cast(tensor, DTYPES[form.dtype])
