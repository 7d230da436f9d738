"""Finds the values that a function can reach through its closure, its globals and attributes.

It follows the names that the code reads, and runs none of it. Seeing too much only makes a program
record its body more often. What it does not see is left to the program's own comparisons.
"""

import array
import builtins
import collections
import contextvars
import enum
import functools
import gc
import os
import sys
import threading
import types
import weakref
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from reprise import _core
from reprise._bytecode import Reads, reads_of
from reprise._host_state import Probe, is_number_in_torch, probe_of
from reprise._libraries import is_library

ABSENT = object()
SCALARS = (bool, int, float, complex, str, bytes, type(None), enum.Enum, np.generic)

# A larger container is data, of which only the length is watched, unless it has tensors or layers.
_MOST_ITEMS = 256
_MOST_LAYERS = 4096
_MOST_ARRAY_BYTES = 1024
_MOST_SLOTS = 100_000
# With one of these, code may read an attribute that it does not name.
_REFLECTION = {"getattr", "vars", "__dict__", "__getattr__", "attrgetter", "asdict"}
# These make an object, and have no part in its use.
_LIFE_CYCLE = {"__init__", "__new__", "__post_init__", "__del__", "__repr__", "__str__"}
# Holders that give their value by a method.
_GETTERS = {contextvars.ContextVar: "get", threading.Event: "is_set", weakref.ref: "__call__"}
_VIEWS_OF_DICTIONARIES = {types.MappingProxyType, *map(type, ({}.keys(), {}.values(), {}.items()))}
# The name of a value that counts as used, and as a whole, whatever the code says.
ANY = "*"


class Access(enum.IntEnum):
    KEY = 0  # Of a dictionary, past any override.
    ATTRIBUTE = 1
    ITEM = 2
    LENGTH = 3
    CONTENTS = 4  # The result of the method that the key names.


class Slot(NamedTuple):
    """A place that holds a value. The extension reads the first four fields."""

    access: Access
    holder: Any
    key: Any
    value: Any = None
    # As a message shows it.
    path: str = ""
    # The variable or attribute by which code comes to it.
    name: str = ANY

    def as_it_is(self) -> "Slot":
        return Slot(self.access, self.holder, self.key, self.read(), self.path, self.name)

    def read(self) -> Any:
        try:
            if self.access is Access.KEY:
                return dict.get(self.holder, self.key, ABSENT)
            if self.access is Access.ITEM:
                return self.holder[self.key]
            if self.access is Access.LENGTH:
                return len(self.holder)
            found = getattr(self.holder, self.key)
            return found() if self.access is Access.CONTENTS else found
        except (AttributeError, LookupError, ValueError):
            return ABSENT


class Reach(NamedTuple):
    slots: list[Slot]
    probes: list[Probe]


def reach_of(function: object, left_out: Collection[types.CodeType]) -> Reach:
    walk = Walk(left_out)
    walk.run(function)
    # What the code only counts or collects in does not matter, unless `+=` writes a tensor there.
    matters = [slot for slot in walk.slots if slot.name in walk.used or _has_tensor(slot.value)]
    return Reach(matters, walk.probes)


def item_path(path: str, key: object) -> str:
    """A key may be a tensor, whose text would need its values."""
    return f"{path}[{key!r}]" if isinstance(key, SCALARS) else f"{path}[a {type(key).__name__}]"


def _first_item(value: Any) -> Any:
    return next(iter(dict.values(value) if isinstance(value, dict) else value), None)


def _has_tensor(value: Any) -> bool:
    is_container = issubclass(type(value), dict | list)
    return type(_first_item(value) if is_container else value) is _core.Tensor


def _is_data(container: Any) -> bool:
    if len(container) <= _MOST_ITEMS:
        return False
    first = _first_item(container)
    return len(container) > _MOST_LAYERS or not (type(first) is _core.Tensor or callable(first))


class Walk:
    """Visits a value once the code that was read so far names the way to it."""

    def __init__(self, left_out: Collection[types.CodeType]) -> None:
        self.slots: list[Slot] = []
        self.probes: list[Probe] = []
        # Code that is left out still uses what the rest counts for it.
        self.used = {ANY}.union(*(reads_of(code).used for code in left_out))
        self._left_out = left_out
        self._pending: collections.deque[Callable[[], None]] = collections.deque()
        self._seen: dict[Hashable, object] = {}
        # What the code so far does, such as ("attribute", "scale"), and what waits for the rest.
        self._facts: set[Hashable] = {("whole", ANY), ("attribute", "__wrapped__")}
        self._waiting: dict[Hashable, list[Callable[[], None]]] = collections.defaultdict(list)

    def run(self, function: object) -> None:
        self.follow(function, "self")
        self.catch_up(_MOST_SLOTS)

    def catch_up(self, most_slots: float) -> None:
        while self._pending and len(self.slots) < most_slots:
            self._pending.popleft()()

    def knows(self, fact: Hashable) -> bool:
        return fact in self._facts

    def is_library(self, namespace: Mapping[str, Any]) -> bool:
        return is_library(namespace)

    def is_library_class(self, cls: type) -> bool:
        module = sys.modules.get(cls.__module__)
        return module is not None and self.is_library(vars(module))

    def is_new(self, thing: object, *how: Hashable) -> bool:
        key = (id(thing), *how)
        is_new = key not in self._seen
        self._seen[key] = thing
        return is_new

    def learn(self, kind: str, names: Iterable[object]) -> None:
        for fact in {(kind, name) for name in names} - self._facts:
            self._facts.add(fact)
            self._pending.extend(self._waiting.pop(fact, ()))

    def once(self, fact: Hashable, action: Callable[[], None]) -> None:
        (self._pending if fact in self._facts else self._waiting[fact]).append(action)

    def follow(self, value: Any, path: str, name: str = ANY, is_item: bool = False) -> None:
        cls = type(value)
        is_plain = value is ABSENT or cls is _core.Tensor or issubclass(cls, SCALARS)
        # A container counts under each name by which it is reached.
        if not is_plain and self.is_new(value, issubclass(cls, dict | list) and (name, is_item)):
            self._pending.append(lambda: self.visit(value, path, name, is_item))

    def watch(self, slot: Slot, is_item: bool = False) -> None:
        if self.is_new(slot.holder, slot.access, slot.key, slot.name):
            self.slots.append(slot := slot.as_it_is())
            self.follow(slot.value, slot.path, slot.name, is_item)

    def watch_attribute(self, slot: Slot, is_reflected: bool = False) -> None:
        self.once(("attribute", slot.name), lambda: self.watch(slot))
        # So that `optimizer.step()` does not make a counter called `step` matter.
        self.once(("method", slot.name), lambda: self._watch_unless_scalar(slot))
        if is_reflected:
            self.once(("reflection", True), lambda: self.watch(slot._replace(name=ANY)))

    def _watch_unless_scalar(self, slot: Slot) -> None:
        value = slot.read()
        if value is None or not issubclass(type(value), SCALARS):
            self.watch(slot)

    def visit(self, value: Any, path: str, name: str, is_item: bool) -> None:
        cls = type(value)
        if probe := probe_of(value):
            self.probes.append(probe)
        if issubclass(cls, types.FunctionType):
            self.visit_function(value)
        elif issubclass(cls, types.MethodType | types.BuiltinMethodType):
            self.follow(value.__self__, "self", name, is_item=True)
            self.follow(getattr(value, "__func__", None), path)
        elif issubclass(cls, functools.partial | functools.partialmethod):
            self.follow((value.func, value.args, value.keywords), path)
        elif issubclass(cls, staticmethod | classmethod):
            self.follow(value.__func__, path)
        elif issubclass(cls, property):
            self.follow(value.fget, path)
        elif issubclass(cls, types.ModuleType):
            self.visit_module(value)
        elif issubclass(cls, type):
            self.visit_class(value, constructs=True)
        elif issubclass(cls, np.ndarray | array.array):
            if value.itemsize * np.size(value) <= _MOST_ARRAY_BYTES:
                self.watch(Slot(Access.CONTENTS, value, "tobytes", None, path, name))
            else:
                self.visit_data(value, path, name)
        elif cls in _GETTERS:
            self.watch(Slot(Access.CONTENTS, value, _GETTERS[cls], None, path, name))
        elif is_number_in_torch(value):
            self.watch(Slot(Access.CONTENTS, value, "item", None, path, name))
        elif cls in _VIEWS_OF_DICTIONARIES:
            self.follow(gc.get_referents(value)[0], path)
        elif cls is _core.Program:
            self.follow(value.__wrapped__, path)
        else:
            if issubclass(cls, Iterator):
                # Its place cannot be read, so it counts as moving whenever the body runs.
                self.once(("global", "next"), lambda: self.probes.append(object))
            if issubclass(cls, dict | list | tuple | set | collections.deque):
                self.visit_container(value, path, name, is_item)
            if cls not in (dict, list, tuple, set):
                self.visit_instance(value, path)

    def visit_function(self, function: types.FunctionType) -> None:
        if function.__code__ in self._left_out:
            return
        cells = {
            name: Slot(Access.ATTRIBUTE, cell, "cell_contents", None, name, name)
            for name, cell in zip(
                function.__code__.co_freevars, function.__closure__ or (), strict=True
            )
        }
        if self.is_library(function.__globals__):
            # A decorator holds what it wraps.
            for wrapped in filter(callable, map(Slot.read, cells.values())):
                self.follow(wrapped, function.__name__)
            return
        # A notebook's reload replaces the code.
        self.watch(Slot(Access.ATTRIBUTE, function, "__code__"))
        self.follow((function.__defaults__, function.__kwdefaults__), function.__name__)
        self.visit_namespace(vars(function), function.__name__)
        codes = [function.__code__]
        for code in codes:
            inner = (x for x in code.co_consts if type(x) is types.CodeType)
            codes += [x for x in inner if x not in self._left_out]
            self._visit_code(reads_of(code), cells, function)

    def _visit_code(self, reads: Reads, cells: dict[str, Slot], owner: types.FunctionType) -> None:
        for name in reads.cells & cells.keys():
            self.watch(cells[name])
        self.visit_globals(reads, owner.__globals__)
        self.learn(
            "reflection", [bool(_REFLECTION & (reads.globals | reads.attributes | reads.methods))]
        )

    def visit_globals(self, reads: Reads, namespace: dict[str, Any]) -> None:
        self.used |= reads.used
        by_string = reads.attributes & namespace.keys() if "globals" in reads.globals else set()
        for name in reads.globals | by_string:
            if name in namespace or name not in vars(builtins):
                self.watch(Slot(Access.KEY, namespace, name, None, name, name))
        for name in reads.imports:
            self.follow(sys.modules.get(name), name)
        self.learn("global", reads.globals)
        self.learn("attribute", reads.attributes)
        self.learn("method", reads.methods)
        self.learn("whole", reads.whole)
        self.learn("key", reads.keys)

    def visit_module(self, module: types.ModuleType) -> None:
        namespace = vars(module)
        is_ours = not self.is_library(namespace)
        if is_ours:
            self.once(("reflection", True), lambda: self.watch(Slot(Access.LENGTH, namespace, 0)))
        for name, value in list(namespace.items()):
            # A library is only searched for its random generator and the environment.
            is_method = type(value) in (types.BuiltinMethodType, types.MethodType)
            leads_on = type(value) is types.ModuleType or value is os.environ
            if is_ours or leads_on or (is_method and probe_of(value.__self__)):
                path = f"{module.__name__}.{name}"
                self.watch_attribute(Slot(Access.KEY, namespace, name, None, path, name))

    def visit_class(self, cls: type, constructs: bool) -> None:
        for base in cls.__mro__:
            if not self.is_new(base, "members", constructs) or self.is_library_class(base):
                continue
            namespace = vars(base)
            self.watch(Slot(Access.LENGTH, namespace, None))
            for name, value in list(namespace.items()):
                slot = Slot(Access.ITEM, namespace, name, None, f"{base.__name__}.{name}", name)
                if not (name.startswith("__") and name.endswith("__")):
                    if not hasattr(type(value), "__get__"):
                        slot = slot._replace(access=Access.ATTRIBUTE, holder=base)
                    self.watch_attribute(slot, is_reflected=not callable(value))
                elif type(value) is types.FunctionType and (constructs or name not in _LIFE_CYCLE):
                    self.watch(slot._replace(name=ANY))

    def visit_container(self, value: Any, path: str, name: str, is_item: bool) -> None:
        def watch_item(access: Access, key: object) -> None:
            self.watch(Slot(access, value, key, None, item_path(path, key), name), is_item=True)

        def watch_all() -> None:
            if not isinstance(value, tuple):
                self.watch(Slot(Access.LENGTH, value, None, None, path, name))
            if _is_data(value):
                self.visit_data(value, path, name)
                return
            if isinstance(value, dict):
                for key in list(dict.keys(value)):
                    watch_item(Access.KEY, key)
            elif isinstance(value, tuple | set):
                for index, item in enumerate(list(value)):
                    self.follow(item, f"{path}[{index}]", name, is_item=True)
            else:
                for index in range(len(value)):
                    watch_item(Access.ITEM, index)
            if isinstance(value, set):
                self.watch(Slot(Access.CONTENTS, value, "__repr__", None, path, name))

        if type(value) is not dict or is_item:
            watch_all()
            return
        self.once(("whole", name), watch_all)
        for key in list(value) if len(value) <= _MOST_LAYERS else ():
            if type(key) in (str, int):
                self.once(("key", key), functools.partial(watch_item, Access.KEY, key))

    def visit_data(self, value: Any, path: str, name: str) -> None:
        """Takes an array or a container that is too large to be looked into."""

    def visit_instance(self, value: Any, path: str) -> None:
        cls = type(value)
        self.visit_class(cls, constructs=False)
        if issubclass(cls, _core.Optimizer):  # Its schedule and its rule.
            self.follow(tuple(x for x in gc.get_referents(value) if x is not cls), path)
        # A library's own code may read any of them, as a settings object's does.
        is_opaque = self.is_library_class(cls) and any(
            hasattr(cls, name) for name in ("__getattr__", "__getitem__")
        )
        for base in cls.__mro__:
            for name, member in vars(base).items() if "__slots__" in vars(base) else ():
                if type(member) is types.MemberDescriptorType:
                    slot = Slot(Access.ATTRIBUTE, value, name, None, f"{path}.{name}", name)
                    self.watch_attribute(slot, is_reflected=True)
        try:
            is_local = issubclass(cls, threading.local)
            namespace = vars(value) if is_local else object.__getattribute__(value, "__dict__")
        except AttributeError:
            return
        if is_opaque:
            self.follow(namespace, path)
        elif isinstance(namespace, dict):
            # A new attribute may hide one of the class, or be asked for with `hasattr`.
            self.watch(Slot(Access.LENGTH, namespace, None))
            self.visit_namespace(namespace, path)

    def visit_namespace(self, namespace: dict[str, Any], path: str) -> None:
        for name in list(namespace):
            slot = Slot(Access.KEY, namespace, name, None, f"{path}.{name}", name)
            self.watch_attribute(slot, is_reflected=True)
