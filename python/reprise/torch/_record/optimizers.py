"""An optimizer's step as nodes of the graph, over the optimizer's own state."""

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer

from reprise._reach import Access, Slot
from reprise.torch import _private
from reprise.torch import _private_tracing as private
from reprise.torch import _updates as updates
from reprise.torch._expressions import SYMBOLIC
from reprise.torch._forms import DTYPES, MAX_RANK, is_packed
from reprise.torch._host_calls import HostCall
from reprise.torch._record.errors import refusal
from reprise.torch._record.gradients import Gradients, buffered, read_gradient, write_gradient
from reprise.torch._record.reads import Reads
from reprise.torch._record.tracer import Tracer

Group = dict[str, Any]

_FLAGS = ("amsgrad", "maximize", "nesterov", "differentiable", "decoupled_weight_decay")
_MODES = ("fused", "capturable")
# A row of 16 bytes for each weight keeps every operand of its update aligned.
_ROW = 4

# For each optimizer and group, the counts of steps of all its weights. Those in `state` are views.
_counts: weakref.WeakKeyDictionary[Optimizer, dict[int, Tensor]] = weakref.WeakKeyDictionary()


def _gradients_of(weights: Sequence[Tensor]) -> list[Tensor]:
    return [x for x in map(read_gradient, weights) if x is not None]


class _GlobalHooks:
    """Without those of Reprise, which come and go with a profile."""

    @staticmethod
    def all() -> tuple[Any, ...]:
        hooks = (hook for table in private.GLOBAL_OPTIMIZER_HOOKS for hook in table.items())
        return tuple(
            x for x in hooks if not str(getattr(x[1], "__module__", "")).startswith("reprise.")
        )

    @staticmethod
    def identities() -> str:
        return str([number for number, _ in _GlobalHooks.all()])


class Optimizers:
    """The optimizers of one trace. Its methods run under the dispatch mode."""

    def __init__(self, tracer: Tracer, reads: Reads, gradients: Gradients) -> None:
        self.settings: list[tuple[Any, Callable[[], float]]] = []
        """Each symbol for a setting such as the learning rate, and how a call reads its value."""
        self.slots: list[Slot] = []
        self.stepped: list[Optimizer] = []
        self._tracer = tracer
        self._reads = reads
        self._gradients = gradients
        self._made: list[tuple[dict[Any, Any], Any]] = []

    def watch_weights(self, optimizer: Optimizer) -> None:
        self._watch(vars(optimizer), "param_groups")
        self._watch_items(optimizer.param_groups)
        for group in optimizer.param_groups:
            self._watch(group, "params")
            self._watch_items(group["params"])

    def watch_hooks(self, optimizer: Optimizer) -> None:
        for name in private.OPTIMIZER_HOOKS:
            self._reads.note(vars(optimizer), name, "the optimizer's hooks", as_whole=True)
        path = "the optimizer's global hooks"
        self._reads.reach(_GlobalHooks.all(), path)
        self.slots.append(Slot(Access.CONTENTS, _GlobalHooks, "identities", None, path))

    def step(self, optimizer: Optimizer, own_step: Callable[..., Any], closure: Any = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self.stepped.append(optimizer)
        self.watch_weights(optimizer)
        self._watch(vars(optimizer), "state")
        groups = [
            (group, [x for x in group["params"] if self._gradients.get(x) is not None])
            for group in optimizer.param_groups
        ]
        weights = [x for _, own in groups for x in own]
        with self._tracer.labelled("optimizer"), torch.no_grad():
            if self._tracer.settle(weights):
                problem = "updates a weight that has shared its memory until its data was assigned"
                raise refusal(problem, "Give it a clone of its own before the call")
            self._tracer.check_data()
            if self._is_native(optimizer, own_step, groups):
                self._update(optimizer, groups)
            else:
                self._leave_to_pytorch(optimizer, own_step, weights, closure is not None)
        for weight in weights:
            self._gradients.consume(weight)
        return loss

    def undo(self) -> None:
        """Removes the state that was made for this trace."""
        for holder, key in reversed(self._made):
            holder.pop(key, None)

    def _watch(self, holder: dict[Any, Any], key: Any) -> None:
        name = key if isinstance(key, str) else "state"
        self.slots.append(Slot(Access.KEY, holder, key, None, f"the optimizer's {name}"))

    def _watch_items(self, items: list[Any]) -> None:
        path = "the optimizer's parameters"
        self.slots.append(Slot(Access.LENGTH, items, None, None, path))
        self.slots += [Slot(Access.ITEM, items, i, None, path) for i in range(len(items))]

    def _is_native(self, optimizer: Optimizer, own_step: Any, groups: Sequence[Any]) -> bool:
        device = self._tracer.gpu or torch.device("cpu")
        kind = next((x for x in (AdamW, Adam, SGD) if isinstance(optimizer, x)), None)
        if kind is None or not private.is_own_step(own_step, kind):
            return False
        for group, weights in groups:
            for name in (*_FLAGS, *_MODES):
                self._watch(group, name)
            if group.get("differentiable"):
                raise refusal("has a differentiable optimizer", "Run that one outside the step")
            for x in weights:
                is_plain = x.dtype in DTYPES and x.dim() <= MAX_RANK and x.device == device
                if not is_plain or not is_packed(x.shape, x.stride()):
                    return False
            # SGD's first velocity is the gradient itself, which is no update of zeros then.
            if kind is SGD and group["dampening"] != 0 and group["momentum"] != 0:
                new = [
                    x for x in weights if optimizer.state.get(x, {}).get("momentum_buffer") is None
                ]
                if new:
                    self._watch(optimizer.state, new[0])
                    return False
        return True

    def _setting(self, group: Group, name: str, index: int | None = None) -> Any:
        """Returns a symbolic number, or a tensor on the device."""

        def read() -> Any:
            return group[name] if index is None else group[name][index]

        value = read()
        if isinstance(value, Tensor) and (not value.is_cpu or private.has_own_dispatch(value)):
            self._watch(group, name)
            return value.reshape(())
        # If the function itself has set it, then what it has set holds.
        if isinstance(value, SYMBOLIC) or self._reads.is_watched(group, name):
            return value
        with _private.outside_tracing():
            symbol = self._tracer.symbol(float(value), is_size=False)
        self.settings.append((symbol.node.expr, lambda: float(read())))
        return symbol

    def _scalar(self, value: Any, device: torch.device) -> Tensor:
        if isinstance(value, Tensor):
            return value.to(device, torch.float32)
        scalar: Tensor = torch.ops.aten.scalar_tensor(value, dtype=torch.float32, device=device)
        return scalar

    def _state(
        self, optimizer: Optimizer, weight: Tensor, name: str, make: Callable[[], Tensor]
    ) -> Any:
        if weight not in optimizer.state:
            self._made.append((optimizer.state, weight))
        state = optimizer.state[weight]
        if state.get(name) is None:
            self._made.append((state, name))
            with _private.outside_tracing(), torch.inference_mode(False):
                state[name] = make()
        self._watch(optimizer.state, weight)
        self._watch(state, name)
        return state[name]

    def _update(self, optimizer: Optimizer, groups: Sequence[Any]) -> None:
        scale, found = (getattr(optimizer, name, None) for name in ("grad_scale", "found_inf"))
        for number, (group, weights) in enumerate(groups):
            if not weights:
                continue
            device = weights[0].device
            overflows = None if found is None else found.reshape(()).to(device) != 0
            skips = self._has_bad_index(device)
            skips = skips if overflows is None else skips | overflows
            if scale is not None:
                for gradient in _gradients_of(weights):
                    gradient.div_(scale.reshape(()))
            if isinstance(optimizer, SGD):
                op, flag = updates.sgd, group["nesterov"]
                names, scalars = self._sgd(group, weights)
            else:
                op, flag = updates.adam, group["decoupled_weight_decay"]
                names = ["exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * group["amsgrad"]]
                counts = self._counts(optimizer, number, weights)
                # The host would have to wait for the flag of a bad index.
                stays = skips if counts.device == device else overflows
                scalars = self._adam(group, weights, counts, stays)
            for weight, own in zip(weights, scalars, strict=True):
                zeros = lambda like=weight: torch.zeros_like(like, requires_grad=False)  # noqa: E731
                state = [self._state(optimizer, weight, name, zeros) for name in names]
                args = (weight, state, read_gradient(weight), skips, own, group["maximize"], flag)
                self._tracer.add_writer(op, args, [weight, *state], self._tracer.alias(weight).fake)

    def _has_bad_index(self, device: torch.device) -> Tensor:
        return self._tracer.scalar(updates.has_bad_index, (device,), torch.bool, device)

    def _sgd(self, group: Group, weights: Sequence[Tensor]) -> tuple[list[str], list[Any]]:
        rate, decay, momentum, dampening = (
            self._setting(group, name) for name in ("lr", "weight_decay", "momentum", "dampening")
        )
        scalars = [
            self._scalar(x, weights[0].device) for x in (rate, decay, momentum, 1 - dampening)
        ]
        return ["momentum_buffer"] if momentum != 0 else [], [scalars] * len(weights)

    def _adam(
        self, group: Group, weights: Sequence[Tensor], counts: Tensor, skips: Any
    ) -> list[Any]:
        device = weights[0].device
        rate, decay, epsilon = (
            self._setting(group, name) for name in ("lr", "weight_decay", "eps")
        )
        beta1, beta2 = (self._setting(group, "betas", index) for index in (0, 1))
        decay = 1 - rate * decay if group["decoupled_weight_decay"] else decay
        common = [self._scalar(x, device) for x in (decay, 1 - beta1, beta2, 1 - beta2, epsilon)]
        rows = {id(x): row for row, x in enumerate(group["params"])}
        with _private.outside_tracing(), torch.inference_mode(False):
            # As these outlive the step, they hold no update back until the backward pass ends.
            copy, step_sizes, corrections = (
                torch.empty_like(counts, device=device) for _ in range(3)
            )
            increments = torch.zeros_like(counts)
            increments[[rows[id(x)] for x in weights]] = 1
        steps = (counts if counts.device == device else copy.copy_(counts, non_blocking=True)) + 1
        # One less a power of beta, without the cancellation.
        first, second = (-torch.expm1(steps * torch.log1p(-common[i])) for i in (1, 3))
        step_sizes.copy_(self._scalar(rate, device) / first)
        corrections.copy_(second.sqrt())
        counts.add_(increments if skips is None else increments * (~skips).to(counts.device))
        return [[*common, step_sizes, corrections, rows[id(x)]] for x in weights]

    def _counts(self, optimizer: Optimizer, number: int, weights: Sequence[Tensor]) -> Tensor:
        """Puts the counts of a group into one tensor, so that one node advances them all."""
        group = optimizer.param_groups[number]
        device = weights[0].device if any(map(group.get, _MODES)) else torch.device("cpu")
        with _private.outside_tracing(), torch.inference_mode(False):
            tables = _counts.setdefault(optimizer, {})
            table = tables.get(number)
            if table is None or (len(table), table.device) != (len(group["params"]), device):
                shape = (len(group["params"]), _ROW)
                table = tables[number] = torch.zeros(shape, dtype=torch.float32, device=device)
            rows = {id(x): row for row, x in enumerate(group["params"])}
            places = [table[rows[id(x)], 0] for x in weights]
            given = [self._state(optimizer, x, "step", lambda: torch.zeros(())) for x in weights]
            moves = [
                (weight, place, old.clone())
                for weight, place, old in zip(weights, places, given, strict=True)
                if private.TensorBase.data_ptr(old) != private.TensorBase.data_ptr(place)
            ]
            for weight, place, old in moves:
                optimizer.state[weight]["step"] = place.copy_(old)
        return table

    def _leave_to_pytorch(
        self, optimizer: Optimizer, own_step: Any, weights: Sequence[Tensor], has_closure: bool
    ) -> None:
        name = type(optimizer).__name__
        if has_closure and private.needs_closure(own_step):
            raise refusal(
                f"has {name} call a closure as often as it likes",
                "Record the closure, and leave the optimizer's step outside",
            )
        for group in optimizer.param_groups:
            if self._reads.has_changed(group):
                raise refusal(f"changes a setting of {name}", "Do that outside the step")
        tracer = self._tracer
        gradients = _gradients_of(weights)
        if tracer.gpu is not None:
            # Its error comes too late to stop this optimizer.
            is_bad = self._has_bad_index(tracer.gpu)
            gradients = [x.masked_fill(is_bad, 0) if x.is_cuda else x for x in gradients]
        buffers = [buffered(tracer, *pair).node for pair in zip(weights, gradients, strict=True)]
        flags = [getattr(optimizer, flag, None) for flag in ("grad_scale", "found_inf")]
        others = [
            x for g in optimizer.param_groups for x in g["params"] if read_gradient(x) is None
        ]

        def step(_: Any, gradients: Sequence[Tensor], scale: Any, found: Any) -> None:
            before = [(x, read_gradient(x)) for x in (*weights, *others)]
            for weight, gradient in itertools.zip_longest((*weights, *others), gradients):
                write_gradient(weight, None if gradient is None else gradient.detach())
                if gradient is not None and scale is not None:
                    gradient.div_(scale.reshape(()))
            try:
                if found is None or not found.item():
                    own_step(optimizer)
            finally:
                for weight, gradient in before:
                    write_gradient(weight, gradient)

        call = HostCall(name, step, "Reprise has no such optimizer", writes=(0, 1))
        with _private.outside_tracing():
            tracer.add(call, (tracer.node(weights), buffers, *tracer.node(flags)), {}, None)
            for x in weights:
                tracer.note_write(tracer.alias(x))
