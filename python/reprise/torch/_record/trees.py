"""Takes nested containers apart into their leaves and the rest, and puts them together again."""

import collections
import dataclasses
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from reprise._reach import SCALARS, item_path

# One of: (LEAF,), (CONSTANT, type, value), (OBJECT, Same), or a container's
# (class, keys of its items or their count, names of its attributes, trees of all those).
Tree = tuple[Any, ...]
LEAF, CONSTANT, OBJECT = "leaf", "constant", "object"

_NUMBERS = frozenset({int, float, np.int32, np.int64, np.float32, np.float64})
_NEVER_CONTAINERS = (
    *(type, types.ModuleType, types.FunctionType, types.MethodType),
    *(Tensor, nn.Module, torch.optim.Optimizer),
)


class Same:
    """Equals one that holds the same object."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


def is_argument_leaf(x: object) -> bool:
    """A weight is known by its identity, like the model that has it."""
    return type(x) in _NUMBERS or (isinstance(x, Tensor) and not isinstance(x, nn.Parameter))


def is_data(x: object) -> bool:
    """Returns whether an argument is a container, and not a thing with a life of its own."""
    if isinstance(x, tuple | list | dict | collections.UserDict | types.SimpleNamespace):
        return True
    if isinstance(x, _NEVER_CONTAINERS):
        return False
    if dataclasses.is_dataclass(x):
        return holds(x, _is_tensor, lambda part: dataclasses.is_dataclass(part) or is_data(part))
    has_tensors = any(map(_is_tensor, getattr(x, "__dict__", {}).values()))
    has_methods = any(callable(member) for member in vars(type(x)).values() if _is_public(member))
    return has_tensors and (isinstance(x, Mapping) or not has_methods)


def _is_tensor(x: object) -> bool:
    return isinstance(x, Tensor)


def _is_public(member: object) -> bool:
    name = getattr(member, "__name__", "_")
    return not name.startswith("_") and name not in ("to", "cuda", "pin_memory")


def parts_of(x: Any) -> tuple[Any, dict[str, Any], list[Any]]:
    """Returns a container's keys or its length, its attributes, and its items."""
    attributes = getattr(x, "__dict__", {})
    if not attributes and dataclasses.is_dataclass(x):  # It has slots.
        names = (field.name for field in dataclasses.fields(x))
        attributes = {name: getattr(x, name) for name in names if hasattr(x, name)}
    if isinstance(x, collections.UserDict):
        # A tokenizer's result also has objects for each text, which a step has no use for.
        return None, {"data": x.data}, []
    if isinstance(x, collections.defaultdict):
        attributes = {"default_factory": x.default_factory}
    if isinstance(x, dict):
        return tuple(x.keys()), attributes, list(x.values())
    if isinstance(x, tuple | list):
        return len(x), attributes, list(x)
    return None, attributes, []


class Flattener:
    def __init__(self, is_leaf: Callable[[Any], bool], is_container: Callable[[Any], bool]) -> None:
        self.leaves: list[Any] = []
        self.containers: list[Any] = []
        self._is_leaf = is_leaf
        self._is_container = is_container
        self._open: set[int] = set()

    def flatten(self, x: Any) -> Tree:
        if self._is_leaf(x):
            self.leaves.append(x)
            return (LEAF,)
        if isinstance(x, (*SCALARS, torch.dtype, torch.device)):
            return CONSTANT, type(x), x
        if id(x) in self._open or not self._is_container(x):
            return OBJECT, Same(x)
        self._open.add(id(x))
        keys, attributes, items = parts_of(x)
        trees = tuple([self.flatten(part) for part in (*items, *attributes.values())])
        self._open.remove(id(x))
        self.containers.append(x)
        return type(x), keys, tuple(attributes), trees


def build(tree: Tree, leaves: Iterator[Any], containers: list[Any] | None = None) -> Any:
    """Runs no constructor, as one may check or change what it is given."""
    cls = tree[0]
    if cls is LEAF:
        return next(leaves)
    if cls is CONSTANT:
        return tree[2]
    if cls is OBJECT:
        return tree[1].value
    _, keys, names, trees = tree
    parts = [build(part, leaves, containers) for part in trees]
    items = parts[: len(parts) - len(names)]
    if issubclass(cls, tuple):
        # A named tuple takes its fields one by one, and PyTorch's own kinds take one sequence.
        x = (
            tuple.__new__(cls, items)
            if hasattr(cls, "_fields") and cls.__module__ != "torch.return_types"
            else cls(items)
        )
    else:
        x = cls.__new__(cls)
        refill(x, keys, items)
    for name, value in zip(names, parts[len(items) :], strict=True):
        object.__setattr__(x, name, value)
    if containers is not None:
        containers.append(x)
    return x


def refill(x: Any, keys: Any, items: list[Any]) -> None:
    """Replaces the items of a list or a dictionary, past any override."""
    if isinstance(x, list):
        list.__setitem__(x, slice(None), items)
    elif isinstance(x, dict):
        base = collections.OrderedDict if isinstance(x, collections.OrderedDict) else dict
        base.clear(x)
        for key, item in zip(keys, items, strict=True):
            base.__setitem__(x, key, item)


def objects_in(tree: Tree) -> list[Any]:
    """Returns the parts that count by their identity."""
    if tree[0] is OBJECT:
        return [tree[1].value]
    return [x for part in tree[3] for x in objects_in(part)] if isinstance(tree[0], type) else []


def difference(old: Tree, new: Tree) -> str:
    """Describes the first part that differs, as in "['name'], another str"."""
    if isinstance(new[0], type) and old[:3] == new[:3]:
        _, keys, names, parts = new
        items = keys if isinstance(keys, tuple) else range(keys or 0)
        steps = [*(item_path("", key) for key in items), *(f".{name}" for name in names)]
        for step, before, now in zip(steps, old[3], parts, strict=True):
            if before != now:
                return step + difference(before, now)
    if new[0] in (CONSTANT, OBJECT):
        return f", another {type(new[2] if new[0] is CONSTANT else new[1].value).__name__}"
    return ", which is of another kind"


def holds(x: Any, is_leaf: Callable[[Any], bool], is_new: Callable[[Any], bool]) -> bool:
    """Returns whether a leaf can be reached through objects that are new."""
    pending, seen = [x], set()
    while pending:
        one = pending.pop()
        if is_leaf(one):
            return True
        if (
            id(one) not in seen
            and not isinstance(one, (*SCALARS, *_NEVER_CONTAINERS))
            and is_new(one)
        ):
            seen.add(id(one))
            _, attributes, items = parts_of(one)
            pending += [*attributes.values(), *items]
    return False
