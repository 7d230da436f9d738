"""Goes through a graph, follows the padding of each value, and applies the rule of each op.

A rule takes the padder, the node and then every argument of the op's schema by position, with a
SymInt or the like for each symbolic number. It may change the node's arguments. It returns the
`Padding` of the result, one for each of several results, a node that replaces this one, or
`Results`.
"""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor, fx

from reprise.torch._expressions import SYMBOLIC, Expression, expression_of, number_node, symbols_in
from reprise.torch._fakes import Fakes
from reprise.torch._nodes import arguments, first_operand, is_pick, named_arguments
from reprise.torch._padding.axes import Axis, Fill, NoRuleError, Padding, is_padded, need
from reprise.torch._padding.scalars import Scalars
from reprise.torch._private import PrivateOps, schema_of

aten = torch.ops.aten

Rule = TypeVar("Rule", bound=Callable[..., Any])

# With the names of the arguments in which the rule deals with symbolic numbers. None is for all.
RULES: dict[Any, tuple[Callable[..., Any], Collection[str] | None]] = {}

# For ops whose padding has the fill of one operand's: the position of that operand, or else None.
SOURCES: dict[Any, Callable[["Padder", fx.Node], int | None]] = {}


def rule(*targets: Any, takes: str | None = "") -> Callable[[Rule], Rule]:
    """Registers a rule. `takes` names the arguments that may be symbolic, and None means all."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(targets, (function, takes and takes.split())))
        return function

    return register


class Results(list[fx.Node | None]):
    """Nodes that replace the results of an op, as far as they can be made."""


@dataclass
class Context:
    """What the graphs of one step share."""

    fakes: Fakes
    symbols: Sequence[Any]
    """All that have a value at each call."""
    padded: frozenset[Any]
    """Those that are planned at the upper end of a range."""
    open: frozenset[Any]
    """Those that may differ between the calls of one plan."""
    scalars: Scalars
    paddings: dict[fx.Node, Any] = field(default_factory=dict)
    wishes: dict[str, Fill] = field(default_factory=dict)
    """By a value's name, the fill that a later op needs. A mask is free beside the op before it."""
    saved: dict[fx.Node, fx.Node] = field(default_factory=dict)
    """For inputs of a backward graph, the values of its forward graph."""
    is_slower: bool = False
    """Whether the padding has cost an op its kernel."""
    axes_of_sizes: dict[Expression, Axis] = field(default_factory=dict)
    answers: dict[int, tuple[Any, bool]] = field(default_factory=dict)
    """Whether the sizes of a value are known before the call. The value keeps its id in use."""


class Padder:
    """Rewrites one graph in place."""

    def __init__(
        self, context: Context, graph: fx.Graph, fall_back: Callable[["Padder", fx.Node, str], Any]
    ) -> None:
        self.context = context
        self.graph = graph
        self._fall_back = fall_back
        self._current: fx.Node | None = None
        self._made: dict[Any, fx.Node] = {}
        self._results: dict[fx.Node, Any] = {}
        self._masks: set[fx.Node] = set()

    def run(self) -> None:
        for node in list(self.graph.nodes):
            if node.op == "placeholder" and node not in self.context.saved:
                self._note(node, self.new_padding(node.meta.get("val")))
        # Masks come after all inputs.
        first = next(node for node in self.graph.nodes if node.op != "placeholder")
        for node in list(self.graph.nodes):
            if is_pick(node) and (results := self._results.get(first_operand(node))):
                with self._before(node):
                    node.replace_all_uses_with(self.like_traced(results[node.args[1]], node))
            elif node.op.startswith("call_") and not self._is_known_number(node):
                with self._before(node):
                    result = self._apply(node)
                if result is not node:
                    node.replace_all_uses_with(result)
                    self.graph.erase_node(node)
                self._grant(node.name, result, result.next if result is node else None)
            elif node.op == "placeholder" and node not in self.context.saved:
                self._grant(node.name, node, first)

    # What rules ask.

    def padding(self, x: Any) -> Padding:
        found = self.context.paddings.get(x) if isinstance(x, fx.Node) else None
        value = x.meta.get("val") if isinstance(x, fx.Node) else None
        return found or Padding(((),) * (value.dim() if isinstance(value, Tensor) else 0))

    def axes(self, x: Any) -> tuple[Axis, ...]:
        return self.padding(x).axes

    def fill(self, x: Any) -> Fill:
        """A tensor without padding counts as finite, since it has only valid elements."""
        axes, fill = self.padding(x)
        return fill if any(axes) else Fill.FINITE

    def is_open(self, number: Any) -> bool:
        is_symbolic = isinstance(number, SYMBOLIC)
        return is_symbolic and not self.context.open.isdisjoint(symbols_in(expression_of(number)))

    def new_axis(self, size: Any) -> Axis:
        """For an axis that no operand has. Any would do, but one like the others meets them."""
        size = expression_of(size)
        if not is_padded(size, self.context.padded):
            return ()
        return self.context.axes_of_sizes.get(size, (size,))

    def new_padding(self, value: Any, fill: Fill = Fill.ANY) -> Padding | None:
        if not isinstance(value, Tensor) or not self.has_known_sizes(value):
            return None
        return Padding(tuple(map(self.new_axis, value.shape)), fill)

    def plain_axis(self, size: Any) -> Axis:
        """For an axis whose padding is all at its end."""
        size = expression_of(size)
        return (size,) if is_padded(size, self.context.padded) else ()

    def has_known_sizes(self, value: Any) -> bool:
        """Takes a tensor or a number, and returns whether it is free of sizes from data."""
        answers = self.context.answers
        if id(value) not in answers:
            numbers = value.shape if isinstance(value, Tensor) else [value]
            symbols = set().union(*(symbols_in(expression_of(x)) for x in numbers))
            answers[id(value)] = value, symbols <= set(self.context.symbols)
        return answers[id(value)][1]

    # What rules do.

    def call(self, op: Any, *args: Any, **kwargs: Any) -> fx.Node:
        """Adds an op, and applies its rule."""
        node = self._add(op, args, kwargs)
        with self._before(node):
            result = self._apply(node)
        if result is not node:
            self.graph.erase_node(node)
        return result

    def call_as_is(self, padding: Padding | None, op: Any, *args: Any, **kwargs: Any) -> fx.Node:
        """Adds an op that works on the padding too."""
        node = self._add(op, args, kwargs)
        self._note(node, padding)
        return node

    def put(self, node: fx.Node, position: int, value: Any) -> None:
        if position < len(node.args):
            node.update_arg(position, value)
        else:
            node.update_kwarg(list(named_arguments(node))[position], value)

    def number(self, number: Any, device: torch.device) -> fx.Node:
        """Returns the true value of a symbolic number, as a scalar of int64 or float32."""
        key = (expression_of(number), isinstance(number, torch.SymFloat), device)
        if key not in self._made:
            table, row = self.context.scalars.place(self.graph, *key[:2])
            scalar = self.call_as_is(None, aten.select.int, table, 0, 0)
            scalar.update_arg(2, row)
            scalar = self.call_as_is(None, aten.select.int, scalar, 0, 0)
            self._made[key] = self.to(scalar, device=device)
        return self._made[key]

    def to(self, x: fx.Node, **options: Any) -> fx.Node:
        if all(getattr(x.meta["val"], name) == value for name, value in options.items()):
            return x
        return self.call(PrivateOps.to_copy, x, **options)

    def like_traced(self, result: fx.Node, node: fx.Node) -> fx.Node:
        """Gives what replaces a node its dtype, and the strides that later views count on."""
        copy = self.call(aten.clone.default, self.to(result, dtype=node.meta["val"].dtype))
        copy.meta["val"] = self.context.fakes.packed(node.meta["val"])
        return copy

    def with_fill(self, x: fx.Node, fill: Fill) -> fx.Node:
        if not any(self.axes(x)) or self.fill(x) >= fill:
            return x
        self._wish(x, fill)
        return self.masked(x, 0)

    def masked(self, x: fx.Node, value: float, along: Collection[int] | None = None) -> fx.Node:
        """Returns `x` with `value` in its padding, or in that of some of its axes."""
        (axes, fill), like = self.padding(x), x.meta["val"]
        places = [i for i, axis in enumerate(axes) if axis and (along is None or i in along)]
        if not places or (value == 0 and fill == Fill.ZERO):
            return x
        key = (x, value, *places)
        if key not in self._made:
            is_whole = len(places) == sum(map(bool, axes))
            fill = Fill.ZERO if is_whole and value == 0 else Fill.ANY
            valid = self._valid(
                tuple(axes[i] if i in places else () for i in range(len(axes))), like
            )
            filler = self._constant(value, like.dtype, like.device)
            result = self.call_as_is(Padding(axes, fill), aten.where.self, valid, x, filler)
            # Later views count on the strides.
            result.meta["val"] = self.context.fakes.packed(like)
            self._made[key] = result
            self._masks.add(result)
        return self._made[key]

    def unmasked(self, x: fx.Node) -> fx.Node:
        return arguments(x)[1] if x in self._masks else x

    def size(self, expression: Expression) -> Any:
        """Returns a factor of an axis as a SymInt."""
        if isinstance(expression, int):
            return expression
        return self.context.fakes.mode.shape_env.create_symintnode(expression, hint=None)

    def _constant(self, value: float, dtype: torch.dtype, device: torch.device) -> fx.Node:
        key = (value, dtype, device)
        if key not in self._made:
            op = aten.scalar_tensor.default
            self._made[key] = self.call_as_is(None, op, value, dtype=dtype, device=device)
        return self._made[key]

    def _valid(self, axes: tuple[Axis, ...], like: Tensor) -> fx.Node:
        """Returns booleans that broadcast to a tensor, and are false in its padding."""
        key = (axes, like.device)
        if key in self._made:
            return self._made[key]
        factors = [factor for axis in axes for factor in axis]
        sizes = list(map(self.size, factors))
        valid = None
        for place, (factor, size) in enumerate(zip(factors, sizes, strict=True)):
            if is_padded(factor, self.context.padded):
                steps = self.call_as_is(None, aten.arange.default, size, device=like.device)
                own = self.call_as_is(None, aten.lt.Tensor, steps, self.number(size, like.device))
                shape = [size, *[1] * (len(sizes) - 1 - place)]
                own = self.call_as_is(None, aten.view.default, own, shape)
                valid = (
                    self.call_as_is(None, aten.logical_and.default, valid, own) if valid else own
                )
        if len(factors) > sum(map(bool, axes)):
            valid = self.call_as_is(None, aten.expand.default, valid, sizes)
            layout = torch.contiguous_format
            valid = self.call_as_is(None, aten.clone.default, valid, memory_format=layout)
        shape = [size if axis else 1 for size, axis in zip(like.shape, axes, strict=True)]
        self._made[key] = self.call_as_is(None, aten.view.default, valid, shape)
        return self._made[key]

    def _add(self, op: Any, args: Any, kwargs: Any) -> fx.Node:
        assert self._current is not None
        value = self.context.fakes.call(op, args, kwargs)
        args, kwargs = fx.node.map_aggregate(
            (args, kwargs), lambda x: number_node(self.graph, x) if isinstance(x, SYMBOLIC) else x
        )
        node = self.graph.create_node("call_function", op, args, kwargs, name="padding")
        node.meta = self._current.meta | {"val": value}
        return node

    @contextlib.contextmanager
    def _before(self, node: fx.Node, like: fx.Node | None = None) -> Iterator[None]:
        outer, self._current = self._current, like or node
        try:
            with self.graph.inserting_before(node):
                yield
        finally:
            self._current = outer

    def _is_known_number(self, node: fx.Node) -> bool:
        value = node.meta.get("val")
        return isinstance(value, SYMBOLIC) and self.has_known_sizes(value)

    def _apply(self, node: fx.Node) -> fx.Node:
        paddings = self.context.paddings
        if is_pick(node):
            results = paddings.get(first_operand(node))
            self._note(node, results[node.args[1]] if results else None)
            return node
        numbers = {x for x in node.all_input_nodes if self.is_open(x.meta.get("val"))}
        if not numbers and not any(x in paddings for x in node.all_input_nodes):
            return node
        before = node.target, node.args, node.kwargs
        try:
            result = self._apply_rule(node, numbers)
            if isinstance(result, Results):
                made = {index for index, one in enumerate(result) if one is not None}
                need(all(x.args[1] in made for x in node.users), "its statistics are used")
                self._results[node] = result
                return node
        except NoRuleError as refusal:
            node.target, node.args, node.kwargs = before
            result = self._fall_back(self, node, str(refusal))
        if isinstance(result, fx.Node):
            return result
        self._note(node, result)
        return node

    def _apply_rule(self, node: fx.Node, numbers: Collection[fx.Node]) -> Any:
        is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
        function, takes = (
            RULES.get(node.target) or RULES[torch.Tag.pointwise if is_pointwise else None]
        )
        values = (x.meta.get("val") for x in (node, *node.all_input_nodes))
        need(
            all(map(self.has_known_sizes, values)),
            "one of its sizes or numbers depends on the data",
        )
        if numbers and takes is not None:
            need(schema_of(node.target), "it takes a number that varies")
            others: list[fx.Node] = []
            fx.map_arg(
                [x for n, x in named_arguments(node).items() if n not in takes], others.append
            )
            need(not any(x in numbers for x in others), "it takes a number that varies")
        args = fx.map_arg(
            arguments(node), lambda x: x.meta["val"] if self._is_known_number(x) else x
        )
        return function(self, node, *args)

    def _note(self, node: fx.Node, padding: Any) -> None:
        if isinstance(padding, list):
            if any(one and any(one.axes) for one in padding):
                self.context.paddings[node] = padding
        elif padding and any(padding.axes):
            self.context.paddings[node] = padding = Padding(tuple(padding.axes), padding.fill)
            for size, axis in zip(node.meta["val"].shape, padding.axes, strict=True):
                if len(axis) > 1:
                    self.context.axes_of_sizes.setdefault(expression_of(size), axis)

    def _wish(self, x: fx.Node, fill: Fill) -> None:
        while True:
            x = self.context.saved.get(x, x)
            position = SOURCES[x.target](self, x) if x.target in SOURCES else None
            if position is None:
                break
            x = arguments(x)[position]
        self.context.wishes[x.name] = max(fill, self.context.wishes.get(x.name, fill))

    def _grant(self, name: str, value: fx.Node, place: fx.Node | None) -> None:
        """Masks a value for all its users, if an earlier run has shown that one needs it."""
        wished = self.context.wishes.get(name)
        if wished is None or value not in self.context.paddings or self.fill(value) >= wished:
            return
        users = list(value.users)
        if users:
            with self._before(place or min(users), like=value):
                masked = self.masked(value, 0)
            for user in users:
                user.replace_input_with(value, masked)


@rule(None)
def _no_rule(*_: Any) -> None:
    raise NoRuleError("Reprise has it only for sizes that do not vary")
