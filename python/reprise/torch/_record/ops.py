"""The dispatch mode: what becomes of each op that the function calls."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from reprise.torch import _private
from reprise.torch import _private_tracing as private
from reprise.torch._decompositions import decompositions
from reprise.torch._draws import DRAW_NUMBER, draws
from reprise.torch._host_calls import HostCall
from reprise.torch._nodes import is_draw
from reprise.torch._private import PrivateOps
from reprise.torch._record import known_values, scaling
from reprise.torch._record.aliases import Alias, traced
from reprise.torch._record.data_parallel import DataParallel, refusal_of_collective
from reprise.torch._record.errors import refusal
from reprise.torch._record.functional_forms import for_each, functional_form, written_arguments
from reprise.torch._record.origins import users_line
from reprise.torch._record.tracer import Tracer

aten = torch.ops.aten

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]


def _assume_all(valid: Tensor) -> Tensor:
    """PyTorch asks this only to raise an error, as its distributions do for their arguments."""
    PrivateOps.assert_async(
        valid.all(), "a tensor in a recorded step has a value that is not valid"
    )
    return torch.ones((), dtype=torch.bool, device="cpu")


_REWRITTEN: dict[Any, Callable[..., Any]] = {
    aten.is_nonzero.default: lambda x: bool((x != 0).item()),
    aten.is_same_size.default: lambda a, b: a.shape == b.shape,
    aten.equal.default: lambda a, b: a.shape == b.shape and bool((a == b).all().item()),
    aten.record_stream.default: lambda *_: None,
    private.TracingOps.is_all_true: _assume_all,
    private.TracingOps.is_any_true: torch.any,
    private.TracingOps.check_and_unscale: scaling.check_and_unscale,
    private.TracingOps.update_scale: scaling.update_scale,
}
# What these write does not depend on what was there.
_OVERWRITES = (aten.zero_.default, aten.fill_.Scalar, aten.fill_.Tensor, aten.copy_.default)


class Mode(private.DispatchMode):
    def __init__(self, tracer: Tracer, data_parallel: DataParallel) -> None:
        super().__init__()
        self.generator_states: dict[torch.device, Tensor] = {}
        """Of the GPUs that were drawn from, as they were before."""
        self.generators: list[tuple[torch.Generator, tuple[str, int] | None]] = []
        """Those that an op was given, and where."""
        self._tracer = tracer
        self._data_parallel = data_parallel
        self._draws: dict[int, int] = {}

    def __torch_dispatch__(
        self, op: Any, _: Any, args: Arguments = (), kwargs: Keywords | None = None
    ) -> Any:
        if kwargs and kwargs.get("generator") is not None:
            self.generators.append((kwargs["generator"], users_line(inspect.currentframe())))
        # accelerate names the CPU "cpu:0", which a real tensor forgets and a fake one does not.
        if kwargs and getattr(kwargs.get("device"), "type", None) == "cpu":
            kwargs = kwargs | {"device": torch.device("cpu")}
        with self._tracer.labelled():
            return self._dispatch(op, args, kwargs or {})

    def _dispatch(self, op: Any, args: Arguments, kwargs: Keywords) -> Any:
        tracer = self._tracer
        if op in (aten.detach.default, aten.alias.default):
            return _view(args[0], tracer.alias(args[0]))
        if op is aten.lift_fresh.default:
            return tracer.results(self._fresh(args[0]))
        if op.namespace in ("profiler", "prim"):
            return op(*args, **kwargs)
        if op.namespace.lstrip("_").startswith("c10d"):
            raise refusal_of_collective(op)
        if (mark := self._data_parallel.mark_of_reducer(op, args)) is not None:
            return mark
        if (parts := _in_other_ops(op, tracer.gpu)) is not None:
            with self:
                result = parts(*args, **kwargs)
            if result is not NotImplemented:
                return result
        if torch.Tag.inplace_view in op.tags:
            return self._change_form(op, args, kwargs)
        if op is PrivateOps.batch_norm:
            return self._batch_norm(*args)
        if op is aten.add_.Tensor and tracer.alias(args[0]).node is None:
            return args[0]  # A gradient that was not kept stays so, until it is zeroed.
        if written_arguments(op):
            return self._write(op, args, kwargs)
        if op.is_view and not kwargs:
            return _view(args[0], tracer.view(op, args[0], args[1:]))
        if op is private.TracingOps.item:
            value = known_values.value_of(tracer.node(args[0]), tracer.constants)
            if value is not None:
                return value.item()
        node = tracer.compute(op, args, kwargs)
        if is_draw(node) and draws(node) and kwargs.get("generator") is None:
            node.meta[DRAW_NUMBER] = self._number_of_draw(node)
        return tracer.results(node)

    def _fresh(self, x: Tensor) -> fx.Node:
        """`torch.tensor` has made it, and each call needs its own."""
        constant = self._tracer.constant(x)
        return self._tracer.add(aten.lift_fresh_copy.default, (constant,), {}, constant.meta["val"])

    def _number_of_draw(self, node: fx.Node) -> int:
        """Takes a real number from the generator, so that a restored state repeats the draw."""
        fake = node.meta["val"]
        device = (fake if isinstance(fake, Tensor) else fake[0]).device
        if device.type == "cuda" and device not in self.generator_states:
            self.generator_states[device] = torch.cuda.get_rng_state(device)
        drawn = int(torch.randint(2**62, (), device=device))
        return self._draws.setdefault(drawn, len(self._draws))

    def _change_form(self, op: Any, args: Arguments, kwargs: Keywords) -> Tensor:
        x, *rest = args
        with self:
            if op is aten.resize_.default and statically_known_true(x.numel() == 0):
                changed = x.new_empty(rest[0])
            elif op is aten.resize_.default and x.is_contiguous():
                changed = x.view(-1)[: functools.reduce(lambda a, b: a * b, rest[0], 1)].view(
                    rest[0]
                )
            elif op is aten.detach_.default:
                changed = x
            elif (form := functional_form(op)) is not None and "set" not in op.name():
                changed = form(*args, **kwargs)
            else:
                raise refusal(f"calls {op.name()}", "Make a new tensor instead")
        self._tracer.rebind(x, self._tracer.alias(changed))
        result: Tensor = x
        return result

    def _batch_norm(self, *args: Any) -> Any:
        x, weight, bias, *statistics, training, momentum, epsilon = args
        with self:
            if not training:
                op = PrivateOps.batch_norm_no_training
                return op(x, weight, bias, *statistics, momentum, epsilon)
            *results, mean, variance = PrivateOps.batch_norm_functional(*args)
            for statistic, new in zip(statistics, (mean, variance), strict=True):
                self._store(statistic, new)
        return tuple(results)

    def _write(self, op: Any, args: Arguments, kwargs: Keywords) -> Any:
        names = [argument.name for argument in _private.schema_of(op).arguments]
        given = dict(zip(names, args, strict=False)) | kwargs
        targets: list[Any] = [given.get(name) for name in written_arguments(op)]
        with self:
            if (form := functional_form(op)) is None:
                return self._write_to_copies(op, given)
            if op in _OVERWRITES and self._is_packed(x := args[0]):
                # A gradient that was not kept cannot be an operand, even for its form.
                like = (
                    x
                    if self._tracer.alias(x).node
                    else torch.empty(0, dtype=x.dtype, device=x.device)
                )
                args = (like.new_empty_strided(x.shape, x.stride()), *args[1:])
            is_out = written_arguments(op)[0] in kwargs
            new = form(*args, **{k: v for k, v in kwargs.items() if k not in written_arguments(op)})
            for target, value in zip(targets, new if len(targets) > 1 else [new], strict=True):
                if is_out and target.shape != value.shape:
                    self._tracer.rebind(target, self._tracer.alias(value.to(target.dtype)))
                else:
                    self._store(target, value)
        return tuple(targets) if len(targets) > 1 else targets[0]

    def _is_packed(self, x: Tensor) -> bool:
        return self._tracer.alias(x).base is None and not self._tracer.alias(x).is_input

    def _store(self, target: Tensor, new: Tensor) -> None:
        """Refuses what eager PyTorch refuses."""
        if new.shape != target.shape:
            raise RuntimeError(f"a result of {list(new.shape)} does not fit {list(target.shape)}")
        if not torch.can_cast(new.dtype, target.dtype):
            raise RuntimeError(f"result type {new.dtype} can't be cast to {target.dtype}")
        steps = zip(target.shape, target.stride(), strict=True)
        if any(statically_known_true(stride == 0) and size > 1 for size, stride in steps):
            raise RuntimeError("several elements of the written tensor share one place in memory")
        self._tracer.write(self._tracer.alias(target), new.to(target.dtype))

    def _write_to_copies(self, op: Any, given: Keywords) -> Any:
        tracer, written = self._tracer, written_arguments(op)
        with _private.outside_tracing():
            nodes = {name: tracer.node(x) for name, x in given.items()}
            with tracer.fakes.mode:
                fakes = fx.map_arg(nodes, lambda node: node.meta["val"])
                fake = op(**{name: _copy(x) if name in written else x for name, x in fakes.items()})
        targets = [x for name in written for x in _tensors(given.get(name))]
        returns = _private.schema_of(op).returns
        if any(result.alias_info is not None for result in returns):
            raise refusal(
                f"calls {op.name()}, which returns what it writes", "Use another form of it"
            )

        def run(*values: Any) -> Any:
            own = {n: _copy(x) if n in written else x for n, x in zip(given, values, strict=True)}
            result = op(**own)
            return *(x for name in written for x in _tensors(own.get(name))), result

        results = [tracer.fakes.packed(tracer.alias(x).fake) for x in targets]
        flat = fake if len(returns) > 1 else [fake]
        call = HostCall(op.name(), _flattening(run, len(returns) > 1), has_effects=True)
        with _private.outside_tracing():
            outputs = tracer.results(tracer.add(call, list(nodes.values()), {}, (*results, *flat)))
        for target, value in zip(targets, outputs, strict=False):
            tracer.write(tracer.alias(target), value)
        return tuple(outputs[len(targets) :]) if len(returns) > 1 else outputs[-1]


def _flattening(run: Callable[..., Any], has_several: bool) -> Callable[..., Any]:
    def flat(*values: Any) -> Any:
        *written, results = run(*values)
        return *written, *results

    return flat if has_several else run


def _tensors(x: Any) -> list[Tensor]:
    return [one for one in (x if isinstance(x, list | tuple) else [x]) if one is not None]


def _copy(x: Any) -> Any:
    return fx.node.map_aggregate(x, lambda one: None if one is None else one.clone())


def _view(x: Tensor, alias: Alias) -> Tensor:
    if x.is_inference() == torch.is_inference_mode_enabled():
        return traced(alias)
    with torch.inference_mode(x.is_inference()):
        return traced(alias)


@functools.cache
def _in_other_ops(op: Any, device: torch.device | None) -> Callable[..., Any] | None:
    if op.name().startswith(f"aten::{private.FOR_EACH}"):
        return for_each(op)
    parts = _REWRITTEN.get(op) or decompositions().get(op)
    return parts or (op.decompose if private.is_composite(op, device) else None)
