"""The recorded function: finds the trace that serves a call, or makes one."""

import collections
import contextlib
import functools
import threading
import types
import warnings
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, overload

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

import reprise as rp
from reprise._reach import ABSENT, SCALARS, Access, Slot
from reprise.torch import _profiling
from reprise.torch._options import leaves_draws_to_pytorch
from reprise.torch._progress import progress
from reprise.torch._record import trees
from reprise.torch._record.arguments import Arguments, History
from reprise.torch._record.errors import Refusal
from reprise.torch._record.gradients import Buffers
from reprise.torch._record.origins import depth_of_users_line
from reprise.torch._record.ranks import Communication
from reprise.torch._record.replay import Replay
from reprise.torch._record.tracing import Options, trace
from reprise.torch._record.trees import is_argument_leaf, is_data

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

MAX_TRACES = 64
# A trace takes as long as many steps. These allow 12 in a row, and one in four calls.
_CHURN_OF_A_TRACE = 4
_MOST_CHURN = 11 * (_CHURN_OF_A_TRACE - 1)
_RECENT_CALLS = 16
# What may hold much memory. An optimizer's state is a dictionary.
_HOLDERS = (Tensor, nn.Module, Optimizer, collections.defaultdict)

# Tracing patches PyTorch's classes, so one thread traces at a time.
_tracing = threading.RLock()
_thread = threading.local()


class Recorded(Generic[Parameters, Result]):
    """What `record` returns. Calls from several threads take turns."""

    def __init__(self, function: Callable[Parameters, Result], options: Options) -> None:
        functools.update_wrapper(self, function, updated=())
        self.trace_count = 0
        """How often the function has been traced."""
        self._function = function
        self._options = options
        self._lock = threading.RLock()
        self._replays: list[Replay] = []
        self._variables: list[Slot] = []
        self._history = History()
        self._buffers = Buffers()
        self._call_count = 0
        self._churn = 0
        self._has_warned = False

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if getattr(_thread, "is_tracing", False):
            return self._function(*args, **kwargs)
        with self._lock:
            _profiling.note_step()
            self._call_count += 1
            self._churn = max(self._churn - 1, 0)
            result: Result = self._call(args, kwargs, None)
            return result

    def _call(self, args: Any, kwargs: Any, used_elsewhere: frozenset[int] | None) -> Any:
        """Which weights only other ranks use is not known until the ranks have met."""
        arguments = self._arguments(args, kwargs)
        key = (arguments.keys, _surroundings())
        cause, changes, traced = None, None, None
        with contextlib.ExitStack() as stack:
            for replay in self._replays:
                if replay.key != key:
                    continue
                if (values := replay.values_for(arguments)) is None:
                    cause = "" if changes is None else cause
                elif not replay.has_same_gradients():
                    cause = "gradients that are there or missing"
                elif found := replay.watch.changes():
                    changes = changes or (replay, found)
                    cause = f"a change of {changes[1][0].path or 'an attribute'}"
                elif not replay.has_same_tensors():
                    cause = "a tensor of another shape, dtype, device or memory"
                elif used_elsewhere not in (None, replay.communication.used_elsewhere):
                    cause = "other weights that only other ranks use"
                else:
                    break
            else:
                cause = self._other_arguments(arguments) if cause is None else cause
                again = f" again, for {cause or 'new sizes'}" if self.trace_count else ""
                stack.enter_context(progress(f"tracing the step{again}"))
                arguments = self._prepare_to_trace(args, kwargs, cause, changes)
                traced = self._trace(arguments, used_elsewhere)
                replay = Replay(traced, (arguments.keys, _surroundings()), self._buffers)
                values = replay.values_for(arguments)
                assert values is not None, "a trace does not hold for its own call"
            self._prefer(replay)
            if used_elsewhere is None and replay.communication.collectives:
                used_elsewhere = stack.enter_context(replay.communication.step())
                if used_elsewhere != replay.communication.used_elsewhere:
                    return self._call(args, kwargs, used_elsewhere)
            return replay.run(arguments, values, is_new=traced is not None)

    def _arguments(self, args: Any, kwargs: Any) -> Arguments:
        return Arguments([(args, kwargs), *(slot.read() for slot in self._variables)])

    def _other_arguments(self, arguments: Arguments) -> str:
        latest = max(self._replays, key=lambda replay: replay.last_call, default=None)
        if latest and (old := latest.key[0][0][0]) != (new := arguments.keys[0][0]):
            side = 0 if old[3][0] != new[3][0] else 1
            return ("args", "kwargs")[side] + trees.difference(old[3][side], new[3][side])
        return "arguments of another kind"

    def _prefer(self, replay: Replay) -> None:
        """The latest comes first, but behind any with fewer symbols, which needs no padding."""
        replay.last_call = self._call_count
        if self._replays[:1] != [replay]:
            others = (other for other in self._replays if other is not replay)
            ordered = sorted([replay, *others], key=lambda one: one.symbol_count)
            self._replays = (
                ordered[:MAX_TRACES]
                if replay in ordered[:MAX_TRACES]
                else [*ordered[: MAX_TRACES - 1], replay]
            )

    def _prepare_to_trace(self, args: Any, kwargs: Any, cause: str, changes: Any) -> Arguments:
        self._count_trace(cause)
        same_key = self._arguments(args, kwargs).keys
        latest = next((one for one in self._replays if one.key[0] == same_key), None)
        if changes:
            self._adapt_to(*changes)
        elif latest:
            self._adapt_to(latest, latest.watch.changes())
        arguments = self._arguments(args, kwargs)
        self._drop_past_models(arguments)
        return arguments

    def _count_trace(self, cause: str) -> None:
        if self._churn > _MOST_CHURN and cause:
            raise rp.InvalidState(
                f"reprise.torch.record: the step is traced anew at almost every call, now for "
                f"{cause}. Pass what changes as a tensor, or move its use out of the step"
            )
        if self._churn > _MOST_CHURN and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                "reprise.torch.record traces the step anew for almost every size or number that "
                "it gets, as its Python depends on the exact value, say in a loop. Pad to a few "
                "sizes, or pass a number as a tensor.",
                stacklevel=depth_of_users_line(),
            )
        self._churn = min(self._churn + _CHURN_OF_A_TRACE, 2 * _MOST_CHURN)

    def _adapt_to(self, replay: Replay, changes: list[Slot]) -> None:
        """A variable whose number or tensor has changed is an argument from now on."""
        variables = [
            slot
            for slot in changes
            if _may_be_argument(slot) and not replay.watch.only_collects_in(slot)
        ]
        for slot in variables:
            old = Arguments([slot.value])
            self._variables.append(slot._replace(value=None))
            self._history.add(len(self._variables), old.keys[0], old.numbers)
        if variables:
            self._replays.clear()
        elif any(isinstance(slot.value, _HOLDERS) for slot in changes):
            self._replays.remove(replay)  # It would keep what was replaced alive.

    def _drop_past_models(self, arguments: Arguments) -> None:
        """A trace keeps its arguments alive, such as the model of an earlier fold."""
        recent = [x for x in self._replays if self._call_count - x.last_call <= _RECENT_CALLS]
        in_use = _models_in(arguments.keys).union(*(_models_in(x.key[0]) for x in recent))
        kept = [x for x in self._replays if _models_in(x.key[0]) <= in_use]
        if len(kept) < len(self._replays):
            self._replays = kept
            self._buffers.clear()

    def _trace(self, arguments: Arguments, used_elsewhere: frozenset[int] | None) -> Any:
        varying = self._history.varying(arguments)
        are_sizes = arguments.are_sizes()
        sizes_only = [
            kind if is_size else None for kind, is_size in zip(varying, are_sizes, strict=True)
        ]
        attempts = list(dict.fromkeys([tuple(varying), tuple(sizes_only), (None,) * len(varying)]))
        with _tracing:
            _thread.is_tracing = True
            try:
                for attempt in attempts:
                    self.trace_count += 1
                    communication = Communication(used_elsewhere or frozenset())
                    given = (self._function, arguments, self._variables, attempt, self._options)
                    try:
                        return trace(*given, communication)
                    except Exception as error:
                        # Some of Python, and some ops, take no symbolic number.
                        if isinstance(error, Refusal) or attempt is attempts[-1]:
                            if communication.ranks and used_elsewhere is None:
                                communication.ranks.report(error)
                            raise
            finally:
                _thread.is_tracing = False


def _may_be_argument(slot: Slot) -> bool:
    if slot.access not in (Access.KEY, Access.ITEM, Access.ATTRIBUTE) or isinstance(
        slot.holder, Tensor
    ):
        return False
    new = slot.read()
    if isinstance(slot.holder, types.MappingProxyType) or slot.path.startswith("the optimizer's"):
        return False
    if new is ABSENT or (isinstance(new, SCALARS) and not is_argument_leaf(new)):
        return False
    return (is_argument_leaf(new) or is_data(new)) and not trees.objects_in(
        Arguments([new]).keys[0][0]
    )


def _models_in(keys: Any) -> set[int]:
    return {id(x) for x in trees.objects_in(keys[0][0]) if isinstance(x, nn.Module | Optimizer)}


def _surroundings() -> tuple[Any, ...]:
    """The settings around a call that decide which ops it runs."""
    return (
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.get_default_dtype(),
        torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda"),
        torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu"),
    )


@overload
def record(
    function: Callable[Parameters, Result],
    *,
    keep_gradients: bool = ...,
    fallback_random: bool = ...,
) -> Recorded[Parameters, Result]: ...
@overload
def record(
    *, keep_gradients: bool = ..., fallback_random: bool = ...
) -> Callable[[Callable[Parameters, Result]], Recorded[Parameters, Result]]: ...
def record(
    function: Callable[..., Any] | None = None,
    *,
    keep_gradients: bool = False,
    fallback_random: bool = False,
) -> Any:
    """Returns a function that does what `function` does, as one planned step.

    `function` may hold `zero_grad`, the forward and the backward pass, clipping and the optimizer's
    step. It is also a decorator, with or without options.

    Gradients that an optimizer has used are not stored, unless `keep_gradients` is set. With
    `fallback_random` PyTorch draws the random numbers, which are then those of eager code.
    """
    if function is None:
        return functools.partial(
            record, keep_gradients=keep_gradients, fallback_random=fallback_random
        )
    if not callable(function):
        raise rp.InvalidArgument(
            f"reprise.torch.record takes a function, not {type(function).__name__}"
        )
    return Recorded(
        function, Options(keep_gradients, fallback_random or leaves_draws_to_pytorch(None))
    )
