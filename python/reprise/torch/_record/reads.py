"""Finds the Python values that a function reads, by watching which code runs.

A value is noted when code that names it is about to run for the first time, and so before the
function can have changed it. Each container and namespace on the way is copied then, which later
shows what the function has changed.
"""

import collections
import contextlib
import functools
import io
import math
import sys
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from reprise._bytecode import reads_of
from reprise._host_state import Probe
from reprise._reach import ANY, SCALARS, Access, Slot, Walk
from reprise.torch import _private
from reprise.torch import _private_tracing as private
from reprise.torch._record.aliases import Traced
from reprise.torch._record.gradients import Dropped
from reprise.torch._record.probes import Contents, probe_of_progress

# These hold no settings of a model, and their own state changes as they run.
_MACHINERY = frozenset({*sys.stdlib_module_names, "reprise", "torch", "numpy", "sympy", "mpmath"})
_MACHINERY |= {"triton", "tqdm", "_pytest", "pluggy", "coverage", "importlib_metadata"}
_MODELS_OF_PYTORCH = ("torch.nn", "torch.optim.lr_scheduler", "torch.optim.swa_utils")

_MOST_COPIED_ITEMS = 100_000
_ROOT = "reprise.torch._record.tracing"


class Generator(NamedTuple):
    """State of the host that a replay would not advance."""

    name: str
    line: tuple[str, int] | None
    probe: Probe
    state: object


class Reads(Walk):
    def __init__(self, on_first_run: Callable[[dict[str, Any], types.CodeType], None]) -> None:
        """`on_first_run` gets the globals and the code, before anything of them is noted."""
        super().__init__(())
        self.copies: dict[int, tuple[Any, Any, str]] = {}
        """For each container, itself, its copy and its path."""
        self.namespaces: set[int] = set()
        """Those of the containers that hold attributes or globals."""
        self.stored: set[str] = set()
        self.loaded: set[str] = set()
        self.tensors: dict[int, Tensor] = {}
        self.caches: list[Any] = []
        self.generators: list[Generator] = []
        self.generator_states: list[tuple[torch.Generator, Tensor]] = []
        """To be put back after the trace."""
        self.classes: dict[type, set[str]] = {}
        """With the attributes that each had."""
        self.skipped: set[int] = set()
        """Objects that were made for this trace."""
        self.refused: dict[types.CodeType, Callable[[], None]] = {}
        """What raises the error for code that must not run."""
        self.codes: set[types.CodeType] = set()
        """Those that have run, but for the machinery's."""
        self._on_first_run = on_first_run
        self._existing: dict[int, object] = {}
        self._line: tuple[str, int] | None = None
        self._followed: set[str] = set()
        self._namespaces_with: dict[str, list[Any]] = collections.defaultdict(list)

    def is_library(self, namespace: Mapping[str, Any]) -> bool:
        name = str(namespace.get("__name__"))
        is_machinery = name.partition(".")[0] in _MACHINERY and name != "__main__"
        return is_machinery and not name.startswith(_MODELS_OF_PYTORCH)

    def existed(self, x: object) -> bool:
        """Returns whether the object was there before the function ran."""
        return id(x) in self._existing

    def is_watched(self, holder: dict[Any, Any], key: Any) -> bool:
        """Returns whether the function's code can have read or set an item."""
        return id(holder) in self.copies and (self.knows(("key", key)) or self.has_changed(holder))

    def has_changed(self, holder: dict[Any, Any]) -> bool:
        before = self.copies.get(id(holder), (holder, holder))[1]
        return len(before) != len(holder) or any(x is not holder.get(k) for k, x in before.items())

    def reach(self, value: object, path: str) -> None:
        self.follow(value, path)
        self.catch_up(math.inf)

    def note(self, holder: dict[Any, Any], key: Any, path: str, *, as_whole: bool = False) -> None:
        """Adds a value that the machinery reads, with all its items if `as_whole`."""
        self.watch(Slot(Access.KEY, holder, key, None, path), is_item=as_whole)
        self.catch_up(math.inf)

    def note_attribute(self, name: object) -> None:
        if isinstance(name, str) and not (name in self.loaded and name in self.used):
            self.loaded.add(name)
            self.used.add(name)
            self.learn("attribute", [name])
            self.learn("whole", [name])
            self.catch_up(math.inf)

    def note_all_attributes(self, x: object) -> None:
        for name in list(getattr(x, "__dict__", ())):
            self.note_attribute(name)

    def on_start(self, frame: types.FrameType) -> bool:
        """Returns whether the code must be seen at each start."""
        code, namespace = frame.f_code, frame.f_globals
        if code in self.refused and not _is_within_import(frame):
            self.refused[code]()
        if self.is_library(namespace):
            return False
        # An import that happens now makes a module, and is no part of the step.
        if _is_within_import(frame):
            return True
        is_pytorch = str(namespace.get("__name__")).startswith("torch.")
        # A new module names all that any module has, and reads none of it.
        if is_pytorch and code.co_name == "__init__":
            return False
        if code not in self.codes:
            self.codes.add(code)
            self._note_code(code, namespace)
        reads_own_namespace = "__dict__" in code.co_names and code.co_argcount and not is_pytorch
        if reads_own_namespace:
            self.note_all_attributes(frame.f_locals.get(code.co_varnames[0]))
        return bool(reads_own_namespace)

    def _note_code(self, code: types.CodeType, namespace: dict[str, Any]) -> None:
        self._line = code.co_filename, code.co_firstlineno
        self._on_first_run(namespace, code)
        reads = reads_of(code)
        self.stored |= reads.stores
        self.loaded |= reads.attributes | reads.methods | reads.globals | reads.cells
        self.used |= reads.stores
        if reads.stores:
            self._copy(namespace, str(namespace.get("__name__")), is_namespace=True)
        self.visit_globals(
            reads._replace(globals=reads.globals | (reads.stores & namespace.keys())), namespace
        )
        self.learn("attribute", reads.stores)
        self.learn("runs", [code])
        self.catch_up(math.inf)

    def follow(self, value: Any, path: str, name: str = ANY, is_item: bool = False) -> None:
        if id(value) not in self.skipped and not isinstance(value, Traced | Dropped):
            super().follow(value, path, name, is_item)

    def visit(self, value: Any, path: str, name: str, is_item: bool) -> None:
        self._existing[id(value)] = value
        cls = type(value)
        if cls in (dict, collections.OrderedDict, list, tuple, set):
            self.visit_container(value, path, name, is_item)
        elif issubclass(cls, Tensor):
            self._visit_tensor(value, path)
        elif issubclass(cls, torch.optim.Optimizer):
            # Its state is the business of the nodes that update it.
            self.skipped.add(id(value.state))
            self.visit_instance(value, path)
        elif issubclass(cls, types.ModuleType):
            self.visit_module(value)
        elif issubclass(cls, io.IOBase):
            return
        elif cls.__module__.startswith("reprise."):
            self.follow(getattr(value, "__wrapped__", None), path)
        elif hasattr(cls, "cache_info"):
            self.caches.append(value)
            self.follow(value.__wrapped__, path)
        else:
            with _private.outside_tracing() if cls is torch.Generator else contextlib.nullcontext():
                self._add_probe(value, path)
            super().visit(value, path, name, is_item)

    def _add_probe(self, value: Any, path: str) -> None:
        cls = type(value)
        if cls is torch.Generator:
            # So that a seed shows, even if it is the one that the generator has just had.
            self.generator_states.append((value, value.get_state()))
            torch.rand(1, generator=value, device=value.device)
        if probe := probe_of_progress(value):
            name = path if path != "self" else f"a {cls.__module__}.{cls.__name__}"
            self.generators.append(Generator(name, self._line, probe, probe()))

    def _visit_tensor(self, x: Tensor, path: str) -> None:
        self.tensors[id(x)] = x
        if not x.is_leaf or not (x.is_floating_point() or x.is_complex()):
            return
        for name in ("requires_grad", *(private.TENSOR_HOOKS if x.requires_grad else ())):
            self.watch(Slot(Access.ATTRIBUTE, x, name, None, f"{path}.{name}"), is_item=True)
        if vars(x):
            self.visit_namespace(vars(x), path)

    def visit_function(self, function: types.FunctionType) -> None:
        if self.is_library(function.__globals__):
            super().visit_function(function)
            return
        self.watch(Slot(Access.ATTRIBUTE, function, "__code__"))
        self.once(("runs", function.__code__), functools.partial(self._visit_variables, function))
        for wrapped in vars(function).values():
            self.follow(wrapped, function.__name__)
        self.visit_namespace(vars(function), function.__name__)

    def visit_class(self, cls: type, constructs: bool) -> None:
        if cls not in self.classes:
            self.classes[cls] = set(vars(cls))
        super().visit_class(cls, constructs)

    def visit_data(self, value: Any, path: str, name: str) -> None:
        if hasattr(value, "tobytes") or len(value) <= _MOST_COPIED_ITEMS:
            self.slots.append(Slot(Access.CONTENTS, Contents(value), "is_same", True, path, name))

    def _visit_variables(self, function: types.FunctionType) -> None:
        self.follow((function.__defaults__, function.__kwdefaults__), function.__name__)
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for name, cell in cells:
            self.watch(Slot(Access.ATTRIBUTE, cell, "cell_contents", None, name, name))

    def visit_container(self, value: Any, path: str, name: str, is_item: bool) -> None:
        if not isinstance(value, tuple):
            self._copy(value, path, is_namespace=False)
        super().visit_container(value, path, name, is_item)

    def visit_namespace(self, namespace: dict[str, Any], path: str) -> None:
        self._copy(namespace, path, is_namespace=True)
        entry = (namespace, path)
        for name in list(namespace):
            self._namespaces_with[name].append(entry)
            if name in self._followed:
                self._watch_name(name)

    def learn(self, kind: str, names: Iterable[Any]) -> None:
        super().learn(kind, names)
        for name in names if kind in ("attribute", "method") else ():
            self._followed.add(name)
            self._watch_name(name)

    def _watch_name(self, name: str) -> None:
        """A model has many namespaces, so they wait here, and not each with actions of its own."""
        is_only_called, waiting = not self.knows(("attribute", name)), []
        for entry in self._namespaces_with.pop(name, ()):
            value = entry[0].get(name)
            # So that `optimizer.step()` does not make a counter called `step` matter.
            if is_only_called and value is not None and isinstance(value, SCALARS):
                waiting.append(entry)
            else:
                self.watch(Slot(Access.KEY, entry[0], name, None, f"{entry[1]}.{name}", name))
        self._namespaces_with[name] += waiting

    def _copy(self, holder: Any, path: str, *, is_namespace: bool) -> None:
        if id(holder) in self.copies or len(holder) > _MOST_COPIED_ITEMS:
            return
        kind = dict if isinstance(holder, dict) else set if isinstance(holder, set) else list
        self.copies[id(holder)] = holder, kind(holder), path
        if is_namespace:
            self.namespaces.add(id(holder))

    def accept(self, holder: dict[Any, Any], keys: Iterable[Any]) -> None:
        """Reprise has changed these items, and not the function."""
        if id(holder) in self.copies:
            self.copies[id(holder)][1].update({key: holder[key] for key in keys})


def _is_within_import(frame: types.FrameType | None) -> bool:
    """Looks only as far as the start of the trace, which may itself be within an import."""
    while frame is not None and frame.f_globals.get("__name__") != _ROOT:
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
        frame = frame.f_back
    return False
