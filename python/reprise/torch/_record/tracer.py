"""Builds the graph: its inputs, its nodes and the current value of each tensor."""

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import reprise as rp
from reprise.torch import _private
from reprise.torch import _private_tracing as private
from reprise.torch._expressions import SYMBOLIC, evaluator, expression_of, number_node, symbols_in
from reprise.torch._fakes import Fakes
from reprise.torch._host_calls import HostCall
from reprise.torch._labels import Origin
from reprise.torch._record.aliases import Alias, Memory, Traced, same_places, traced, whole_with
from reprise.torch._record.errors import refusal
from reprise.torch._record.origins import Origins

aten = torch.ops.aten

_READS = (private.TracingOps.item, aten.sym_size.int)
_LITERALS = (
    *(bool, int, float, complex, str, type(None)),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)


class Tracer:
    def __init__(self, meet: Callable[[Tensor], Alias | None]) -> None:
        """`meet` sees each real tensor first, and may know its alias."""
        self.graph = fx.Graph()
        self.constants = torch.nn.Module()
        self.shapes = ShapeEnv(duck_shape=False)
        self.fakes = Fakes(private.FakeTensorMode(shape_env=self.shapes))
        self.fakes.mode.cache_enabled = False  # Ours comes first.
        self.symbols: dict[Any, Any] = {}
        """The SymInt or the like of each symbol that has a value at the start of a call."""
        self.sources: dict[fx.Node, Any] = {}
        """For each input, a real tensor or else where each call finds one."""
        self.written: set[fx.Node] = set()
        self.twins: list[tuple[Tensor, Tensor]] = []
        """Pairs of real tensors that are one input."""
        self.moved: list[Tensor] = []
        """Real tensors whose memory takes what was assigned to their `data`."""
        self.gpu: torch.device | None = None
        self._meet = meet
        self._origins = Origins()
        self._label: tuple[Origin, rp.Phase, bool] | None = None
        self._first_call = self.graph.call_function(_start)
        self._real: dict[int, tuple[Tensor, Alias]] = {}
        # For real tensors whose `data` was assigned, the alias of their own memory.
        self._rebound: dict[int, Alias] = {}
        self._at_place: dict[object, Alias] = {}
        self._numbers: dict[Any, fx.Node] = {}
        self._checked: set[Any] = set()

    # Inputs.

    def symbol(self, value: float, *, is_size: bool) -> Any:
        name = f"number{len(self.symbols)}"
        number = private.new_symbol(self.shapes, value, name, is_size=is_size)
        self.symbols[number.node.expr] = number
        return number

    def input(self, source: object, fake: Tensor) -> Alias:
        with self.graph.inserting_before(self._first_call):
            node = self.graph.placeholder(f"input{len(self.sources)}")
        node.meta["val"] = fake
        self.sources[node] = source
        self.gpu = self.gpu or (fake.device if fake.is_cuda else None)
        return Alias(fake, node, Memory())

    def fake_of(self, x: Tensor) -> Tensor:
        if (
            x.layout != torch.strided
            or x.is_nested
            or x.is_quantized
            or private.has_own_dispatch(x)
        ):
            kind = (
                type(x).__name__ if type(x) is not Tensor else "sparse, nested or quantized tensor"
            )
            raise refusal(f"uses a {kind}", "Use torch.compile(backend='reprise') for this model")
        return self.fakes.empty(x.shape, x.stride(), x.dtype, x.device)

    def alias(self, x: Tensor) -> Alias:
        if isinstance(x, Traced):
            if x.alias.node is not None and x.alias.node.graph is not self.graph:
                Traced.__torch_dispatch__()
            return x.alias
        if id(x) not in self._real:
            self._real[id(x)] = x, self._meet(x) or self._alias_at_place(x)
        return self._real[id(x)][1]

    def _alias_at_place(self, x: Tensor) -> Alias:
        """Two objects may be one tensor, as a weight and its `data` are."""
        fake = self.fake_of(x)
        place = (private.TensorBase.data_ptr(x) or id(x), id(fake))
        if place not in self._at_place:
            self._at_place[place] = self.input(x, fake)
        else:
            self.twins.append((self.sources[self._at_place[place].node], x))
        return self._at_place[place]

    def has_met(self, x: Tensor) -> bool:
        return id(x) in self._real

    def constant(self, value: object) -> fx.Node:
        name = f"constant{len(vars(self.constants))}"
        vars(self.constants)[name] = value
        node = self.graph.get_attr(name)
        node.meta["val"] = self.fake_of(value) if isinstance(value, Tensor) else value
        return node

    # Values.

    def node(self, x: Any) -> Any:
        """Returns what stands for an argument in the graph."""
        if isinstance(x, Tensor):
            return self.node_of(self.alias(x))
        if isinstance(x, list | tuple):
            return (list if isinstance(x, list) else tuple)(map(self.node, x))
        if isinstance(x, SYMBOLIC):
            return self._number(x)
        return x if isinstance(x, _LITERALS) else self.constant(x)

    def node_of(self, alias: Alias) -> fx.Node:
        if alias.base is not None and alias.writes != alias.memory.writes:
            args = (self.node_of(alias.base), *self.node(alias.args))
            alias.node, alias.writes = self.add(alias.op, args, {}, alias.fake), alias.memory.writes
        if alias.node is None:
            raise refusal(
                "reads a gradient that its last call did not keep",
                "Call zero_grad() before the backward pass, or pass keep_gradients=True to record",
            )
        return alias.node

    def _number(self, number: Any) -> Any:
        expression = expression_of(number)
        symbols = sorted(symbols_in(expression), key=str)
        if not symbols:
            return evaluator([], expression)()
        if expression not in self._numbers:
            if self.symbols.keys() >= set(symbols):
                self._numbers[expression] = number_node(self.graph, number)
            else:
                compute = HostCall("number", evaluator(symbols, expression), "it depends on data")
                self._numbers[expression] = self.add(compute, self._parts(symbols), {}, number)
        return self._numbers[expression]

    def _parts(self, symbols: Sequence[Any]) -> list[Any]:
        return [self._numbers.get(x) or self._number(self.symbols[x]) for x in symbols]

    def check_data(self) -> None:
        """Adds the checks of data that the function has asked for so far."""
        for condition in private.checks_of_data(self.shapes):
            if condition not in self._checked:
                self._checked.add(condition)
                self._add_check(condition)

    def _add_check(self, condition: Any) -> None:
        symbols = sorted(symbols_in(condition), key=str)
        holds, parts = evaluator(symbols, condition), self._parts(symbols)
        # A number that the check fixes is a constant to the graph, so it is read from its tensor.
        reads = [(x.target, x.args) if x.target in _READS else (None, (x,)) for x in parts]

        def check(*operands: Any) -> None:
            pairs = zip(reads, operands, strict=True)
            if not holds(*(op(*args) if op else args[0] for (op, _), args in pairs)):
                raise RuntimeError(f"a check of the recorded step's data has failed: {condition}")

        call = HostCall("check", check, "it checks data", has_effects=True, may_refuse=True)
        self.add(call, [args for _, args in reads], {}, None)

    # Nodes.

    @contextlib.contextmanager
    def labelled(
        self, module: str | None = None, phase: rp.Phase = rp.Phase.update
    ) -> Iterator[None]:
        """Nodes in the block get the origin of its start, or else a `module` and a `phase`."""
        outer = self._label
        if module is not None:
            self._label = Origin(module, self._origins.current()[0].source), phase, False
        self._label = self._label or self._origins.current()
        try:
            yield
        finally:
            self._label = outer

    def add(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any], fake: Any) -> fx.Node:
        origin, phase, is_repeat = self._label or self._origins.current()
        node = self.graph.create_node("call_function", op, tuple(args), kwargs, name="call")
        node.meta = {"val": fake, "origin": origin, "phase": phase}
        if phase == rp.Phase.backward:
            _private.tag_as_backward(node, is_repeat=is_repeat)
        return node

    def add_writer(self, op: HostCall, args: Any, written: Sequence[Tensor], fake: Any) -> fx.Node:
        """Adds a call that changes inputs in place."""
        with _private.outside_tracing():
            node = self.add(op, self.node(args), {}, fake)
            for x in written:
                self.note_write(self.alias(x))
        return node

    def scalar(self, op: HostCall, args: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
        """Adds a call whose result has no axes."""
        with _private.outside_tracing():
            fake = self.fakes.empty((), (), dtype, device)
            result: Tensor = self.results(self.add(op, self.node(args), {}, fake))
        return result

    def compute(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> fx.Node:
        """Adds an op that changes nothing."""
        args, kwargs = self.node(args), {name: self.node(x) for name, x in kwargs.items()}
        return self.add(op, args, kwargs, self.fakes.call(op, args, kwargs))

    def results(self, node: fx.Node) -> Any:
        """Returns what the user's code gets of a node."""
        fresh = set(private.take_fresh_symbols(self.shapes))

        def wrap(value: fx.Node) -> Any:
            fake = value.meta["val"]
            if isinstance(fake, tuple | list):
                picks = (self.add(operator.getitem, (value, i), {}, x) for i, x in enumerate(fake))
                return (list if isinstance(fake, list) else tuple)(map(wrap, picks))
            if fresh:
                self._bind(value, fresh)
            if not isinstance(fake, Tensor):
                return fake
            if fake.layout != torch.strided:
                raise refusal("makes a sparse tensor", "Use dense gradients, with sparse=False")
            self.gpu = self.gpu or (fake.device if fake.is_cuda else None)
            return traced(Alias(fake, value, Memory()))

        return wrap(node)

    def _bind(self, node: fx.Node, fresh: set[Any]) -> None:
        """Notes where the graph finds the numbers that depend on data."""
        fake = node.meta["val"]
        for axis, size in enumerate(fake.shape) if isinstance(fake, Tensor) else ():
            if (symbol := expression_of(size)) in fresh and symbol not in self._numbers:
                self._numbers[symbol] = self.add(aten.sym_size.int, (node, axis), {}, size)
        if isinstance(fake, SYMBOLIC):
            self._numbers.update(dict.fromkeys(symbols_in(expression_of(fake)) & fresh, node))

    def view(self, op: Any, x: Tensor, args: tuple[Any, ...]) -> Alias:
        base, node = self.alias(x), self.compute(op, (x, *args), {})
        self._bind(node, set(private.take_fresh_symbols(self.shapes)))
        return Alias(node.meta["val"], node, base.memory, base.memory.writes, base, op, args)

    # Writes. They run ops, and so need the dispatch mode.

    def write(self, alias: Alias, new: Tensor) -> None:
        """`new` has the shape and the dtype of `alias`."""
        whole, new = alias.whole, whole_with(alias, new)
        if whole.is_input:
            self.add(aten.copy_.default, (whole.node, self.node(new)), {}, whole.fake)
            self.note_write(whole)
            return
        if not same_places(whole.fake, self.alias(new).fake):
            room = new.new_empty_strided(whole.fake.shape, whole.fake.stride())
            new = aten.copy.default(room, new)
        whole.node = self.node(new)
        whole.memory.writes += 1

    def note_write(self, whole: Alias) -> None:
        assert whole.node is not None
        self.written.add(whole.node)
        whole.memory.writes += 1

    def rebind(self, x: Tensor, alias: Alias) -> None:
        """Has `x` stand for another memory, or another view of its own."""
        if isinstance(x, Traced):
            private.take_form_of(x, traced(alias))
            x.alias = alias
            return
        own = self.alias(x).fake
        if (own.shape, own.dtype, own.device) != (
            alias.fake.shape,
            alias.fake.dtype,
            alias.fake.device,
        ):
            raise refusal(
                "changes the shape, the dtype or the device of a tensor that outlives it",
                "Do that outside the step. For a lazy module, call the model once before",
            )
        self._rebound.setdefault(id(x), self.alias(x))
        self._real[id(x)] = x, alias

    def settle(self, tensors: Sequence[Tensor] | None = None) -> list[tuple[Tensor, Tensor]]:
        """Copies what was assigned to the `data` of real tensors into their own memory.

        Returns those whose memory is another input's too, each with the value that it is to get.
        """
        ids = list(self._rebound) if tensors is None else [id(x) for x in tensors]
        moved = [(*self._real[key], self._rebound.pop(key)) for key in ids if key in self._rebound]
        values = [traced(alias).clone() for _, alias, _ in moved]
        shared, parted = {id(x) for pair in self.twins for x in pair}, []
        for (x, alias, own), value in zip(moved, values, strict=True):
            if alias is not own and id(x) in shared:
                parted.append((x, value))
            elif alias is not own:
                self.write(own, value)
                self.moved.append(x)
            self._real[id(x)] = x, own
        return parted

    def finish(self, outputs: Sequence[fx.Node]) -> None:
        self.graph.erase_node(self._first_call)
        self.graph.output(tuple(outputs))

    def detach_real_tensors(self) -> None:
        """A write of a value with history has given that history to its target."""
        for x, alias in self._real.values():
            if alias.memory.writes and x.grad_fn is not None:
                with contextlib.suppress(RuntimeError):  # A view has the history of its base.
                    x.detach_()


def _start() -> None:
    """The target of the node before which inputs are added."""
