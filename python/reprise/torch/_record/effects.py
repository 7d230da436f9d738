"""What a function has changed in Python, as calls that do it again after each replay."""

import collections
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from reprise._reach import ABSENT, Access, Slot, item_path
from reprise._watch import is_same
from reprise.torch._record.reads import Reads
from reprise.torch._record.trees import refill


class Effect(NamedTuple):
    function: Callable[..., object]
    arguments: tuple[Any, ...]


def put_off(function: Callable[..., object], /, *args: Any, **kwargs: Any) -> Effect:
    return Effect(_call, (function, args, kwargs))


def _call(function: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    function(*args, **kwargs)


def assign(slot: Slot, value: Any) -> None:
    _store(slot.access is Access.ATTRIBUTE, slot.holder, slot.key, value)


def _store(is_attribute: bool, holder: Any, key: Any, value: Any) -> None:
    if value is ABSENT:
        (delattr if is_attribute else operator.delitem)(holder, key)
    else:
        (setattr if is_attribute else operator.setitem)(holder, key, value)


def _replace_items(holder: Any, items: Any) -> None:
    if isinstance(holder, set | collections.deque):
        holder.clear()
        (holder.update if isinstance(holder, set) else holder.extend)(items)
    else:
        refill(holder, items, list(items.values()) if isinstance(items, dict) else items)


def _extend(holder: Any, items: list[Any]) -> None:
    holder.extend(items)


def _differs(a: Any, b: Any) -> bool:
    return len(a) != len(b) or not all(map(is_same, a, b))


def undo_changes(reads: Reads) -> tuple[list[Effect], list[Slot]]:
    """Puts all back as it was. Returns the changes, and the slots whose old values they need."""
    effects: list[Effect] = []
    slots: list[Slot] = []
    for holder, before, path in reads.copies.values():
        if isinstance(holder, dict):
            is_namespace = id(holder) in reads.namespaces
            for key in _changed_keys(holder, before):
                # Another thread may have changed an attribute that the function does not name.
                if is_namespace and key not in reads.stored and key not in reads.loaded:
                    continue
                name = f"{path}.{key}" if is_namespace else item_path(path, key)
                slots.append(slot := Slot(Access.KEY, holder, key, None, name))
                effects.append(Effect(_store, (False, holder, key, slot.read())))
                assign(slot, before.get(key, ABSENT))
        elif holder != before if isinstance(holder, set) else _differs(holder, before):
            items = list(holder)
            if (added := _appended(holder, before)) is not None:
                effects.append(Effect(_extend, (holder, added)))
            else:
                effects.append(Effect(_replace_items, (holder, items)))
                slots.append(Slot(Access.LENGTH, holder, None, None, path))
                places = range(len(before)) if isinstance(holder, list) else ()
                slots += [Slot(Access.ITEM, holder, i, None, f"{path}[{i}]") for i in places]
            _replace_items(holder, before)
        elif _hides_appends(holder):
            slots += [Slot(Access.ITEM, holder, i, None, path) for i in range(len(holder))]
    added_to_classes = [
        Slot(Access.ATTRIBUTE, cls, name, ABSENT, f"{cls.__name__}.{name}", name)
        for cls, names in reads.classes.items()
        for name in (vars(cls).keys() - names) & reads.stored
    ]
    for slot in (*reads.slots, *added_to_classes):
        if slot.access is Access.ATTRIBUTE and not is_same(slot.value, new := slot.read()):
            slots.append(slot)
            effects.append(Effect(_store, (True, slot.holder, slot.key, new)))
            assign(slot, slot.value)
    return effects, slots


def _hides_appends(holder: Any) -> bool:
    """A full deque of equal items stays as it is when it gets one more."""
    is_full = len(holder) == getattr(holder, "maxlen", None)
    return is_full and all(is_same(x, holder[0]) for x in holder)


def _changed_keys(now: dict[Any, Any], before: dict[Any, Any]) -> list[Any]:
    pairs = zip((*now, *dict.values(now)), (*before, *before.values()), strict=False)
    if len(now) == len(before) and all(a is b for a, b in pairs):
        return []
    keys = {**before, **dict.fromkeys(now)}
    return [k for k in keys if not is_same(before.get(k, ABSENT), dict.get(now, k, ABSENT))]


def _appended(now: Any, before: Any) -> list[Any] | None:
    """Returns the new items at the end. A full deque has lost as many at its start."""
    if isinstance(now, set):
        return None
    items = list(now)
    for lost in range(len(before) + 1) if getattr(now, "maxlen", None) == len(items) else [0]:
        kept = len(before) - lost
        if not _differs(items[:kept], before[lost:]):
            return items[kept:]
    return None
