"""Turns a graph with symbolic sizes into one with numbers, for one plan."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from reprise.torch._forms import Form

# A number for each SymPy symbol.
Bindings = dict[Any, float]

NUMBER_TYPES: dict[type, Callable[[Any], Any]] = {
    torch.SymInt: int,
    torch.SymFloat: float,
    torch.SymBool: bool,
}


class Symbols:
    """The symbols of a graph, and where in its inputs each is found."""

    def __init__(self, graph: fx.Graph) -> None:
        # The index of an input, and an axis if that is a tensor.
        self._places: dict[Any, tuple[int, int | None]] = {}
        for index, node in enumerate(graph.find_nodes(op="placeholder")):
            value = node.meta.get("val")
            if isinstance(value, torch.Tensor):
                for axis, size in enumerate(value.shape):
                    self._note(size, index, axis)
            else:
                self._note(value, index, None)

    def _note(self, value: Any, index: int, axis: int | None) -> None:
        if type(value) in NUMBER_TYPES and value.node.expr.is_Symbol:
            self._places.setdefault(value.node.expr, (index, axis))

    def includes(self, other: "Symbols") -> bool:
        """Returns whether these symbols give all the other's too."""
        return other._places.keys() <= self._places.keys()

    def read(self, inputs: Sequence[Any]) -> tuple[float, ...]:
        """Returns the symbols' values in one call."""
        return tuple(
            inputs[index] if axis is None else inputs[index].shape[axis]
            for index, axis in self._places.values()
        )

    @property
    def names(self) -> list[Any]:
        """The SymPy symbols, in the order of `read`."""
        return list(self._places)

    def bind(self, values: Sequence[float]) -> Bindings:
        """Pairs what `read` returned with the symbols."""
        return dict(zip(self._places, values, strict=True))


def is_symbolic(value: object) -> bool:
    """Returns whether it is a tensor with a size that is no plain number."""
    sizes = value.shape if isinstance(value, torch.Tensor) else ()
    return any(not isinstance(n, int) and not n.node.expr.is_Integer for n in sizes)


def with_sizes(module: fx.GraphModule, bindings: Bindings) -> fx.Graph:
    """Returns a copy of the graph in which known sizes are constants and tensors have forms."""
    evaluate = _Evaluator(bindings)
    graph = fx.Graph()
    copies: dict[fx.Node, Any] = {}
    for node in module.graph.nodes:
        value = node.meta.get("val")
        if node.op == "get_attr":
            value = getattr(module, node.target, None)
        number = evaluate.number(value) if type(value) in NUMBER_TYPES else None
        if number is None or node.op == "placeholder":
            copies[node] = graph.node_copy(node, copies.__getitem__)
            copies[node].meta["form"] = evaluate.form(value)
        if number is not None:
            copies[node] = number
    return graph


class _Evaluator:
    """Gives None for whatever depends on the data."""

    def __init__(self, bindings: Bindings) -> None:
        self._bindings = bindings
        self._known: dict[Any, Any] = {}
        self._forms: dict[int, Form | None] = {}

    def number(self, value: Any) -> Any:
        convert = NUMBER_TYPES.get(type(value))
        if convert is None:
            return value
        expression = value.node.expr
        if expression not in self._known:
            is_bound = expression.free_symbols <= self._bindings.keys()
            self._known[expression] = expression.subs(self._bindings) if is_bound else None
        result = self._known[expression]
        return None if result is None else convert(result)

    def form(self, value: Any) -> Form | None:
        if id(value) not in self._forms:
            self._forms[id(value)] = self._new_form(value)
        return self._forms[id(value)]

    def _new_form(self, value: Any) -> Form | None:
        if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
            return None
        if value.is_neg() or value.is_nested:
            return None
        shape = tuple(map(self.number, value.shape))
        strides = tuple(map(self.number, value.stride()))
        offset = self.number(value.storage_offset())
        if None in (*shape, *strides, offset):
            return None
        return Form(shape, strides, offset, value.dtype, value.device)
