"""Does the work of `DistributedDataParallel` with nodes of the graph, in place of its reducer."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx
from torch.autograd.graph import get_gradient_edge

import reprise as rp
from reprise.torch import _private
from reprise.torch import _private_tracing as private
from reprise.torch._host_calls import HostCall
from reprise.torch._record.aliases import Traced
from reprise.torch._record.buckets import Bucket, buckets_of
from reprise.torch._record.effects import Effect
from reprise.torch._record.errors import refusal
from reprise.torch._record.gradients import Gradients, read_gradient
from reprise.torch._record.patches import Patches
from reprise.torch._record.ranks import MEETING, Collective, Communication, Ranks, ranks_of
from reprise.torch._record.reads import Reads
from reprise.torch._record.tracer import Tracer

aten = torch.ops.aten

_USE_BACKEND = "use torch.compile(backend='reprise')"
_SETTINGS = (
    *("process_group", "require_backward_grad_sync", "find_unused_parameters"),
    *("broadcast_buffers", "forward_sync_buffers", "parameters_to_ignore"),
    *private.DDP_FEATURES,
)


@dataclass(eq=False)
class _Model:
    """One `DistributedDataParallel`, as the trace has left it so far."""

    ddp: Any
    names: dict[Tensor, str]
    """Of the weights that it synchronizes."""
    buckets: list[Bucket]
    syncs_buffers: bool
    """Whether its next forward pass broadcasts them."""
    filled: dict[Tensor, fx.Node] = field(default_factory=dict)
    """The node after which a weight's slot holds its gradient of this backward pass."""
    borrowed: dict[Tensor, Tensor | None] = field(default_factory=dict)
    """The gradients that come from other ranks alone."""
    marks: Tensor | None = None
    """The reducer's flags for the weights that were used since the last all-reduce."""
    marked: list[int] = field(default_factory=list)
    has_synced: bool = False

    @functools.cached_property
    def slots(self) -> dict[Tensor, Tensor]:
        return {x: slot for b in self.buckets for x, slot in zip(b.weights, b.slots, strict=True)}


class DataParallel:
    """The models of one trace. Its methods run under the dispatch mode."""

    def __init__(
        self,
        tracer: Tracer,
        reads: Reads,
        gradients: Gradients,
        patches: Patches,
        communication: Communication,
    ) -> None:
        self._tracer = tracer
        self._reads = reads
        self._gradients = gradients
        self._communication = communication
        self._patches = patches
        self._models: dict[int, _Model] = {}
        self._armed: list[_Model] = []
        """Those whose next backward pass communicates, the latest forward pass first."""
        self._backward_depth = 0

    def install(self) -> None:
        patches = self._patches
        patches.function(*private.DDP_BEFORE_FORWARD, self._before_forward)
        patches.function(*private.DDP_AFTER_FORWARD, self._after_forward)
        patches.function(*private.RUN_BACKWARD, self._run_backward)
        for name, code in private.codes_with_collectives().items():
            self._reads.refused[code] = functools.partial(_refuse_module, name)

    def finish(self) -> list[Effect]:
        """Ends the graph, and returns what keeps each model ready for an eager step."""
        if self._communication.collectives[-1:] not in ([], [MEETING]):
            self._add_meeting([])
        effects = []
        for model in self._models.values():
            state = (model.ddp, "require_forward_param_sync", model.syncs_buffers)
            effects.append(Effect(functools.partial(setattr, *state), ()))
            if model.marks is not None:
                marks = (model.marks, model.marked, model.has_synced)
                effects.append(Effect(functools.partial(_set_marks, *marks), ()))
        return effects

    def mark_of_reducer(self, op: Any, args: Sequence[Any]) -> Tensor | None:
        """The reducer's hooks still run, and set a flag for each weight. They get a stand-in."""
        if op is not aten.select.int or isinstance(args[0], Traced) or args[0].dtype != torch.int32:
            return None
        weight = private.accumulating_weight()
        model = next((x for x in self._models.values() if weight in x.names), None)
        if model is None:
            return None
        model.marks = args[0]
        model.marked.append(args[2])
        options = {"dtype": args[0].dtype, "device": args[0].device}
        stand_in: Tensor = self._tracer.results(
            self._tracer.compute(aten.zeros.default, ([],), options)
        )
        return stand_in

    # The forward pass.

    def _before_forward(self, _: Any, ddp: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _will_sync(ddp):
            self._join(ddp)
        model = self._model_of(ddp)
        if ddp.broadcast_buffers and (buffers := _buffers_of(ddp)):
            self._reads.note_attribute("require_forward_param_sync")
            if model.syncs_buffers:
                self._broadcast(ddp, buffers)
        if not ddp.device_ids:
            return args, kwargs
        return private.moved_to(torch.device(ddp.device_type, ddp.device_ids[0]), args, kwargs)

    def _after_forward(self, _: Any, ddp: Any, output: Any) -> Any:
        model = self._models[id(ddp)]
        model.syncs_buffers = _will_sync(ddp)
        if model.syncs_buffers:
            self._armed = [model, *(x for x in self._armed if x is not model)]
        return output

    def _join(self, ddp: Any) -> Ranks:
        ranks = ranks_of(ddp.process_group)
        if self._communication.ranks not in (None, ranks):
            raise refusal("has models of two process groups", "Record a step for each")
        self._communication.ranks = ranks
        return ranks

    def _model_of(self, ddp: Any) -> _Model:
        if id(ddp) in self._models:
            return self._models[id(ddp)]
        for name in _SETTINGS:
            self._reads.note_attribute(name)
        if feature := private.unsupported_feature_of(ddp):
            problem = f"calls a DistributedDataParallel with {feature}"
            raise refusal(problem, f"Do without that, or {_USE_BACKEND}")
        with _private.outside_tracing(), torch.inference_mode(False):
            names = {
                x: name
                for name, x in ddp.module.named_parameters()
                if x.requires_grad and name not in ddp.parameters_to_ignore
            }
            buckets = buckets_of(list(names), ddp.bucket_bytes_cap)
            model = _Model(ddp, names, buckets, ddp.require_forward_param_sync)
            for weight in names:
                hook = functools.partial(self._after_gradient, model, weight)
                self._patches.enter_context(get_gradient_edge(weight).node.register_hook(hook))
        self._models[id(ddp)] = model
        return model

    def _broadcast(self, ddp: Any, buffers: Sequence[Tensor]) -> None:
        ranks, bucket_bytes = self._join(ddp), ddp.broadcast_bucket_size
        if not all(self._tracer.alias(x).is_input for x in buffers):
            raise refusal(
                "replaces a buffer that DistributedDataParallel then broadcasts",
                "Write the buffer in place, or pass broadcast_buffers=False",
            )
        collective = Collective(
            f"a broadcast of {sum(x.numel() for x in buffers)} elements",
            lambda: ranks.broadcast(_buffers_of(ddp), bucket_bytes),
        )
        self._add(collective, "broadcast", lambda x: ranks.broadcast(x, bucket_bytes), buffers)

    # The backward pass.

    def _run_backward(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        # A reentrant checkpoint has a backward pass of its own.
        self._backward_depth += 1
        try:
            result = original(*args, **kwargs)
        finally:
            self._backward_depth -= 1
        if self._backward_depth == 0 and (models := [x for x in self._armed if x.filled]):
            self._armed = [x for x in self._armed if not x.filled]
            with self._tracer.labelled("gradients", rp.Phase.backward), torch.no_grad():
                self._all_reduce(models)
        return result

    def _after_gradient(self, model: _Model, weight: Tensor, *_: Any) -> None:
        model.borrowed.pop(weight, None)
        if model in self._armed:
            with self._tracer.labelled("gradients", rp.Phase.backward), torch.no_grad():
                self._fill(model, weight)
            model.filled[weight] = next(iter(reversed(self._tracer.graph.nodes)))

    def _fill(self, model: _Model, weight: Tensor) -> None:
        slot, gradient = model.slots[weight], self._gradients.get(weight)
        if gradient is None:
            slot.zero_()
        else:
            slot.copy_(gradient * (1 / model.ddp.process_group.size()))

    def _all_reduce(self, models: Sequence[_Model]) -> None:
        """Only now is it known where each gradient was complete, so the sums are put in there."""
        graph = self._tracer.graph
        place = min(node for model in models for node in model.filled.values())
        for model in models:
            _check_all_used(model)
            for bucket in model.buckets:
                ready = (model.filled[x] for x in bucket.weights if x in model.filled)
                with graph.inserting_before(max([place, *ready]).next):
                    for weight in [x for x in bucket.weights if x not in model.filled]:
                        self._fill(model, weight)
                    place = self._start_sum(model, bucket)
        self._add_meeting([slot for model in models for slot in model.slots.values()])
        for model in models:
            for weight in model.names:
                self._take_mean(model, weight)
            model.filled, model.marked, model.has_synced = {}, [], True

    def _start_sum(self, model: _Model, bucket: Bucket) -> fx.Node:
        ranks = self._join(model.ddp)
        first, last = (model.names[bucket.weights[i]] for i in (-1, 0))
        description = f"an all-reduce of {len(bucket.memory)} {bucket.memory.dtype}"
        description += f" for {len(bucket.weights)} weights from {first} to {last}"
        description += ", used or not" if model.ddp.find_unused_parameters else ""
        collective = Collective(description, lambda: ranks.start_sum(bucket.memory))
        return self._add(
            collective, "all_reduce", lambda _: ranks.start_sum(bucket.memory), bucket.slots
        )

    def _take_mean(self, model: _Model, weight: Tensor) -> None:
        slot, gradient = model.slots[weight], self._gradients.get(weight)
        used, is_own = self._communication.used, True
        if model.ddp.find_unused_parameters:
            is_own = gradient is not None and gradient is not model.borrowed.get(weight)
            used.append(is_own)
            if gradient is None and len(used) - 1 not in self._communication.used_elsewhere:
                return
        if gradient is None:
            self._gradients.set(weight, slot.clone())
        elif isinstance(gradient, Traced):
            self._tracer.rebind(gradient, self._tracer.alias(slot.clone()))
        else:
            gradient.copy_(slot)
        if not is_own:
            model.borrowed[weight] = read_gradient(weight)

    # Nodes.

    def _add_meeting(self, slots: Sequence[Tensor]) -> None:
        ranks = self._communication.ranks
        assert ranks is not None
        self._add(MEETING, "wait_for_ranks", lambda _: ranks.finish(), slots)

    def _add(
        self, collective: Collective, name: str, run: Callable[..., None], written: Sequence[Tensor]
    ) -> fx.Node:
        self._communication.collectives.append(collective)
        call = HostCall(name, run, "it communicates", writes=(0,), is_barrier=True)
        return self._tracer.add_writer(call, (list(written),), written, None)


def refusal_of_collective(op: Any) -> rp.InvalidState:
    if private.accumulating_weight() is not None:
        return refusal(
            "has a collective in a gradient's hook, as DistributedDataParallel does after a "
            "forward pass outside the step",
            "Run such a pass under torch.no_grad(), or record it with its backward pass",
        )
    return refusal(f"calls the collective {op.name()}", "Return the tensor, and do that outside")


def _will_sync(ddp: Any) -> bool:
    return bool(torch.is_grad_enabled() and ddp.require_backward_grad_sync)


def _buffers_of(ddp: Any) -> list[Tensor]:
    return [x for name, x in ddp.module.named_buffers() if name not in ddp.parameters_to_ignore]


def _check_all_used(model: _Model) -> None:
    unused = [name for x, name in model.names.items() if x not in model.filled]
    if unused and not model.ddp.find_unused_parameters:
        raise refusal(
            f"gives no gradient to {unused[0]}"
            + (f" and {len(unused) - 1} more weights" if len(unused) > 1 else ""),
            "Pass find_unused_parameters=True to DistributedDataParallel, or freeze them",
        )


def _refuse_module(name: str) -> None:
    raise refusal(f"calls {name}", f"Use DistributedDataParallel without it, or {_USE_BACKEND}")


def _set_marks(marks: Tensor, marked: list[int], has_synced: bool) -> None:
    if has_synced:
        marks.zero_()
    marks[marked] = 1
