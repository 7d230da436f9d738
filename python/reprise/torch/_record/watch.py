"""Tells at each call whether the Python values that a trace has read are still the same."""

import collections
import itertools
import operator
from collections.abc import Collection, Iterable
from typing import Any

from reprise._reach import ABSENT, Access, Slot
from reprise._watch import is_same


class Watch:
    """A large model has some 50,000 slots, so each kind is read without a loop in Python."""

    def __init__(
        self,
        slots: Iterable[Slot],
        names: Collection[str],
        namespaces: Collection[int],
        used: Collection[str],
    ) -> None:
        """A new key in one of the `namespaces` matters only if it is among the `names`.

        The function only adds to the values whose names are not among `used`.
        """
        self._used = used
        distinct = {(id(slot.holder), slot.access, slot.key): slot for slot in slots}
        self._slots = [slot.as_it_is() for slot in distinct.values()]
        self._names = names
        lengths = (slot for slot in self._slots if slot.access is Access.LENGTH)
        self._keys = {id(x.holder): set(x.holder) for x in lengths if id(x.holder) in namespaces}
        self._index()

    def changes(self) -> list[Slot]:
        """Returns the slots that differ, with their old values."""
        if self._is_quickly_same():
            return []
        changed = []
        for index, slot in enumerate(self._slots):
            new = slot.read()
            if is_same(slot.value, new) or self._has_only_unread_keys_changed(slot):
                self._slots[index] = slot.as_it_is() if new is not slot.value else slot
            else:
                changed.append(slot)
        if not changed:
            self._index()
        return changed

    def only_collects_in(self, slot: Slot) -> bool:
        """Of a new container, only the next trace can tell."""
        is_unused = slot.name not in self._used or slot.value is ABSENT
        return is_unused and isinstance(slot.read(), list | dict)

    def _has_only_unread_keys_changed(self, slot: Slot) -> bool:
        if slot.access is not Access.LENGTH or id(slot.holder) not in self._keys:
            return False
        return not any(key in self._names for key in self._keys[id(slot.holder)] ^ set(slot.holder))

    def _index(self) -> None:
        kinds: dict[object, list[Slot]] = collections.defaultdict(list)
        empty = {id(x.holder) for x in self._slots if x.access is Access.LENGTH and x.value == 0}
        # Most slots are a module's empty tables of hooks, for which one look is enough.
        tables = {
            id(x.value) for x in self._slots if x.access is Access.KEY and id(x.value) in empty
        }
        for slot in self._slots:
            if slot.access is Access.KEY and id(slot.value) in tables:
                kinds[None].append(slot)
            elif slot.access is not Access.LENGTH or id(slot.holder) not in tables:
                kinds[slot.access].append(slot)

        def columns(access: Access | None) -> list[list[Any]]:
            return [[slot[field] for slot in kinds[access]] for field in (1, 2, 3)]

        self._empty_tables = columns(None)
        self._in_dictionaries = columns(Access.KEY)
        self._attributes = columns(Access.ATTRIBUTE)
        self._items = columns(Access.ITEM)
        self._sized, _, self._lengths = columns(Access.LENGTH)
        self._contents = kinds[Access.CONTENTS]

    def _is_quickly_same(self) -> bool:
        absent = itertools.repeat(ABSENT)
        holders, keys, values = self._in_dictionaries
        if not all(map(operator.is_, map(dict.get, holders, keys, absent), values)):
            return False
        try:
            objects, names, values = self._attributes
            lists, indices, items = self._items
            tables: Iterable[Any] = map(dict.get, *self._empty_tables[:2])
            return (
                not any(map(len, tables))
                and list(map(len, self._sized)) == self._lengths
                and all(map(operator.is_, map(getattr, objects, names, absent), values))
                and all(map(operator.is_, map(operator.getitem, lists, indices), items))
                and all(is_same(slot.value, slot.read()) for slot in self._contents)
            )
        except (LookupError, TypeError, ValueError):
            return False
