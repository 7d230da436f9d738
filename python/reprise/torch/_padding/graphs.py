"""Pads a graph, or a forward and its backward graph, and says how to call the result."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from reprise.torch._expressions import SYMBOLIC, Expression, evaluator, expression_of, symbols_in
from reprise.torch._fakes import Fakes
from reprise.torch._nodes import has_effects, holding, outputs_of
from reprise.torch._padding.padder import Context, Padder
from reprise.torch._padding.regions import Region, Sizes
from reprise.torch._padding.scalars import Scalars, Table
from reprise.torch._padding.true_sizes import TRUE_SIZES, NotPaddableError, at_true_sizes

__all__ = ["NotPaddableError", "PaddedGraph", "pad_graphs", "size_symbols"]


@dataclass(frozen=True)
class PaddedGraph:
    """After the traced inputs, it takes each of `tables` and then the call's `Sizes`."""

    module: fx.GraphModule
    tables: list[Table]
    input_count: int
    """Of the traced graph."""
    inputs: dict[int, Region]
    """By their positions, those that are padded."""
    outputs: dict[int, Any]
    """A `Region` for each padded tensor, and a function of the true sizes for each number."""
    factors: set[Expression]
    """The sizes that must be no smaller when planned than in a call."""
    is_slower: bool
    """Whether the padding has cost an op its kernel."""

    def unpad(self, index: int, output: Any, sizes: Sizes) -> Any:
        """Returns an output as it is at the true sizes."""
        way = self.outputs.get(index)
        if way is None or output is None:
            return output
        return way.unpad(output, sizes) if isinstance(way, Region) else way(*sizes.true)


def size_symbols(modules: Sequence[fx.GraphModule]) -> set[Any]:
    """Returns the symbols that any tensor's shape depends on."""
    sizes = {expression_of(n) for x in _tensors_of(modules) for n in x.shape}
    return {symbol for size in sizes for symbol in symbols_in(size)}


def pad_graphs(
    modules: Sequence[fx.GraphModule],
    fakes: Fakes,
    symbols: Sequence[Any],
    padded: Collection[Any],
    *,
    fixed: Collection[Any] = (),
    saved: Mapping[int, int] | None = None,
) -> list[PaddedGraph]:
    """Rewrites copies of the graphs.

    The `padded` symbols are planned at a bound, and the `fixed` ones at their values. The others
    are in no shape. `saved` has the first graph's output for some inputs of the second.
    """
    wishes: dict[Any, Any] = {}
    is_open = frozenset(symbols) - frozenset(fixed)
    with fakes.mode.shape_env.suppress_guards():
        # The first run only learns which values need masks.
        for _ in range(2 if padded else 1):
            scalars = Scalars(fakes, _main_device(modules))
            context = Context(fakes, symbols, frozenset(padded), is_open, scalars, wishes=wishes)
            graphs = _run(context, modules, saved or {})
        tables = [Table(symbols, scalars, kind) for kind in scalars.rows]
        return [_finish(context, *pair, tables) for pair in zip(modules, graphs, strict=True)]


def _main_device(modules: Sequence[fx.GraphModule]) -> torch.device:
    return next((x.device for x in _tensors_of(modules) if x.is_cuda), torch.device("cpu"))


def _tensors_of(modules: Sequence[fx.GraphModule]) -> list[Tensor]:
    values = {id(x): x for m in modules for x in (node.meta.get("val") for node in m.graph.nodes)}
    return [x for x in values.values() if isinstance(x, Tensor)]


def _run(
    context: Context, modules: Sequence[fx.GraphModule], saved: Mapping[int, int]
) -> list[fx.Graph]:
    graphs: list[fx.Graph] = []
    for module in modules:
        graph = fx.Graph()
        copies: dict[fx.Node, fx.Node] = {}
        for node in module.graph.nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
            if isinstance(value := node.meta.get("val"), Tensor) and node.op != "get_attr":
                copies[node].meta["val"] = context.fakes.shared(value)
        inputs = graph.find_nodes(op="placeholder")
        for index, output in saved.items() if graphs else ():
            context.saved[inputs[index]] = value = outputs_of(graphs[0])[output]
            if value in context.paddings:
                context.paddings[inputs[index]] = context.paddings[value]
        with graph.inserting_before(next(iter(graph.nodes))):
            graph.placeholder(TRUE_SIZES)
        Padder(context, graph, at_true_sizes).run()
        graphs.append(graph)
    return graphs


def _finish(
    context: Context, traced: fx.GraphModule, graph: fx.Graph, tables: list[Table]
) -> PaddedGraph:
    added = [context.scalars.table(graph, kind) for kind in context.scalars.rows]
    added += graph.find_nodes(op="placeholder")[len(added) :][:1]
    first_call = next(node for node in graph.nodes if node.op != "placeholder")
    for node in added:
        first_call.prepend(node)
    graph.eliminate_dead_code(has_effects)

    def region(node: fx.Node) -> Region:
        like = context.fakes.packed(node.meta["val"])
        return Region(context.symbols, like, context.paddings[node].axes)

    inputs = enumerate(graph.find_nodes(op="placeholder"))
    outputs: dict[int, Any] = {}
    for index, node in enumerate(outputs_of(graph)):
        value = node.meta.get("val") if isinstance(node, fx.Node) else None
        if isinstance(value, SYMBOLIC) and symbols_in(expression_of(value)) <= set(context.symbols):
            outputs[index] = evaluator(context.symbols, expression_of(value))
        elif isinstance(value, Tensor) and node in context.paddings:
            outputs[index] = region(node)
    paddings = (x for x in context.paddings.values() if not isinstance(x, list))
    return PaddedGraph(
        holding(graph, traced),
        tables,
        len(traced.graph.find_nodes(op="placeholder")),
        {i: region(x) for i, x in inputs if x in context.paddings and x not in context.saved},
        outputs,
        {factor for padding in paddings for axis in padding.axes for factor in axis},
        context.is_slower,
    )
