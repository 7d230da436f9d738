"""Python's own functions, as the user's code and its libraries see them during a trace."""

import builtins
import datetime
import functools
import inspect
import itertools
import math
import multiprocessing.queues
import queue
import time
import traceback
import types
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reprise.torch import _private_tracing as private
from reprise.torch._expressions import SYMBOLIC
from reprise.torch._record.effects import Effect, put_off
from reprise.torch._record.errors import OUTSIDE, refusal
from reprise.torch._record.patches import Patches, is_passed
from reprise.torch._record.reads import Reads

Function = Callable[..., Any]

_PLAIN_TYPES: dict[type, type] = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
_CLOCKS = (
    *(time.time, time.perf_counter, time.monotonic),
    *(time.time_ns, time.perf_counter_ns, time.monotonic_ns),
)


class _LikeItsBase(type):
    def __instancecheck__(cls, x: object) -> bool:
        return isinstance(x, cls.__bases__)

    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(other, cls.__bases__)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        made = cls.__bases__[0](*args, **kwargs)
        return _PLAIN_TYPES.get(made, made)


class _Type(type, metaclass=_LikeItsBase):
    """Gives the type of a plain number for a symbolic one."""


def _refuse_clock(*_: Any, **__: Any) -> Any:
    raise refusal("reads the clock", OUTSIDE)


_DATES = dict.fromkeys(("now", "utcnow", "today"), staticmethod(_refuse_clock))
_Datetime = _LikeItsBase("datetime", (datetime.datetime,), _DATES)


class Builtins:
    def __init__(self, reads: Reads, patches: Patches, effects: list[Effect]) -> None:
        self._reads = reads
        self._patches = patches
        self._effects = effects
        self._guards_clocks = False

    def install(self) -> None:
        patches = self._patches
        for cls in SYMBOLIC:
            patches.attribute(cls, "__format__", lambda x, spec: format(_fixed(x), spec))
            patches.function(cls, "__repr__", _text)
        for name, symbolic in private.SYMBOLIC_MATH.items():
            patches.function(math, name, functools.partial(_compute, symbolic))
        patches.function(np, "isscalar", lambda plain, x: isinstance(x, SYMBOLIC) or plain(x))
        for kind in (queue.Queue, multiprocessing.queues.Queue):
            patches.function(kind, "get", self._take)
            patches.function(kind, "put", self._put)

    def shadow(self, namespace: dict[str, Any], code: types.CodeType) -> None:
        """Takes code that is about to run for the first time, and its globals."""
        patches, names = self._patches, code.co_names
        functions: dict[str, Function] = {"print": self._print, "len": _length, "next": self._take}
        functions |= dict.fromkeys(("getattr", "hasattr", "setattr", "delattr"), self._by_name)
        is_pytorch = str(namespace.get("__name__")).startswith("torch.")
        if not is_pytorch:
            functions |= {"isinstance": _is_instance, "vars": self._vars}
        for name in functions.keys() & names:
            patches.shadow(namespace, name, patches.wrapped(vars(builtins)[name], functions[name]))
            self._reads.accept(namespace, [name])
        if "type" in names and ("int" in names or "float" in names) and not is_pytorch:
            patches.shadow(namespace, "type", _Type)
            self._reads.accept(namespace, ["type"])
        reads_date = bool(_DATES.keys() & names)
        for name in names:
            if stand_in := self._for_clock(namespace.get(name), reads_date=reads_date):
                patches.item(namespace, name, stand_in)
                self._reads.accept(namespace, [name])

    def _for_clock(self, value: Any, *, reads_date: bool) -> Any:
        if any(value is clock for clock in _CLOCKS):
            return self._patches.wrapped(value, self._read_clock)
        if value is datetime.datetime and reads_date:
            return _Datetime
        if value is datetime and reads_date:
            module = types.ModuleType("datetime")
            vars(module).update(vars(datetime), datetime=_Datetime)
            return module
        if value is time and not self._guards_clocks:
            self._guards_clocks = True
            for clock in _CLOCKS:
                self._patches.function(time, clock.__name__, self._read_clock)
        return None

    def _read_clock(self, original: Function) -> Any:
        frames = traceback.walk_stack(inspect.currentframe())
        caller, _ = next(itertools.islice(frames, 2, None))
        return _refuse_clock() if caller.f_code in self._reads.codes else original()

    def _take(self, original: Function, source: object, *args: Any, **kwargs: Any) -> Any:
        if self._reads.existed(source):
            raise refusal(f"takes an item from a {type(source).__name__}", OUTSIDE)
        return original(source, *args, **kwargs)

    def _put(self, original: Function, target: object, *args: Any, **kwargs: Any) -> None:
        if self._reads.existed(target):
            self._effects.append(put_off(original, target, *args, **kwargs))
        else:
            original(target, *args, **kwargs)

    def _by_name(self, original: Function, x: object, name: str, *args: Any) -> Any:
        self._reads.note_attribute(name)
        return original(x, name, *args)

    def _vars(self, original: Function, x: object) -> Any:
        self._reads.note_all_attributes(x)
        return original(x)

    def _print(self, original: Function, *args: Any, **kwargs: Any) -> None:
        self._effects.append(put_off(original, *args, **kwargs))


def _fixed(number: Any) -> Any:
    """The trace then holds only for this value."""
    return _PLAIN_TYPES[type(number)](number)


def _compute(symbolic: Function, original: Function, x: Any) -> Any:
    return symbolic(torch.sym_float(x)) if isinstance(x, SYMBOLIC) else original(x)


def _text(original: Function, number: Any) -> Any:
    return original(number) if is_passed() else repr(_fixed(number))


def _length(original: Function, x: Any) -> Any:
    """Python's own would make a plain number of a symbolic size."""
    return x.shape[0] if isinstance(x, Tensor) and x.dim() else original(x)


def _is_instance(original: Function, x: object, kinds: Any) -> bool:
    plain = _PLAIN_TYPES.get(type(x))
    return bool(original(x, kinds) or (plain and original(plain(), kinds)))
