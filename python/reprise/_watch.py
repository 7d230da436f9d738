"""What a program notes about the Python values that its body reads, for python/src/watch.h."""

import contextlib
import math
import types
from collections.abc import Callable
from typing import Any

from reprise import _core
from reprise._closures import RecordedClosure
from reprise._reach import ABSENT, SCALARS, Access, Reach, Slot, reach_of


class Watch:
    absent = ABSENT

    def __init__(self, body: object) -> None:
        self._body = body
        self._reach: Reach | None = None
        self._host_state: list[object] = []
        self._left_out: set[types.CodeType] = set()
        self._is_outdated = False
        self._closures: list[RecordedClosure] = []
        # The slots that the extension holds pointers into.
        self.compared: list[Slot] = []

    def before_body(self) -> None:
        self._closures = []
        self._refresh(self._changes())
        self._host_state = [state() for state in self._current().probes]

    def leave_out(self, closure: object) -> None:
        code = getattr(getattr(closure, "__func__", closure), "__code__", None)
        if isinstance(code, types.CodeType) and code not in self._left_out:
            self._left_out.add(code)
            self._is_outdated = True

    def hold(self, closure: Callable[[Any], object]) -> RecordedClosure:
        self._closures.append(RecordedClosure(closure))
        return self._closures[-1]

    def after_body(self) -> tuple[list[Slot], bool]:
        """The slots to compare, and whether the body has moved host state or its own numbers."""
        while self._closures:
            self._closures.pop().end_body()
        changes = self._changes()
        _refuse_rebinding(changes)
        has_moved = self._host_state != [state() for state in self._current().probes]
        self._refresh(changes)
        return self._current().slots, has_moved or any(
            isinstance(new, SCALARS) for _, new in changes.values()
        )

    def _current(self) -> Reach:
        if self._reach is None:
            self._reach = reach_of(self._body, self._left_out)
        return self._reach

    def _changes(self) -> dict[int, tuple[Slot, Any]]:
        now = ((slot, slot.read()) for slot in self._current().slots)
        return {
            index: (slot, new)
            for index, (slot, new) in enumerate(now)
            if not is_same(slot.value, new)
        }

    def _refresh(self, changes: dict[int, tuple[Slot, Any]]) -> None:
        # One number in the place of another leads nowhere new.
        if self._is_outdated or not all(
            _is_number_for_number(*change) for change in changes.values()
        ):
            self._reach, self._is_outdated = None, False
        elif changes:
            slots = list(self._current().slots)
            for index, (slot, new) in changes.items():
                slots[index] = slot._replace(value=new)
            self._reach = self._current()._replace(slots=slots)


def is_same(old: Any, new: Any) -> bool:
    if old is new:
        return True
    if type(old) is not type(new) or type(old) not in (int, float, str, bytes):
        return False
    return bool(old == new) and (
        type(old) is not float or math.copysign(1, old) == math.copysign(1, new)
    )


def _is_number_for_number(slot: Slot, new: Any) -> bool:
    return (
        slot.access is not Access.LENGTH
        and isinstance(slot.value, SCALARS)
        and isinstance(new, SCALARS)
    )


def _tensors_in(value: Any, depth: int = 4) -> list[_core.Tensor]:
    if isinstance(value, _core.Tensor):
        return [value]
    items = (
        value.values()
        if isinstance(value, dict)
        else value
        if isinstance(value, list | tuple)
        else ()
    )
    return [tensor for item in items for tensor in _tensors_in(item, depth - 1)] if depth else []


def _refuse_rebinding(changes: dict[int, tuple[Slot, Any]]) -> None:
    """Raises if a value of the step has taken the place of state, which gets its place back."""
    rebound = [(slot, new) for slot, new in changes.values() if _tensors_in(slot.value)]
    try:
        for slot, new in rebound:
            _core._check_not_rebound(slot.path, _tensors_in(slot.value), _tensors_in(new))
    except RuntimeError:
        for slot, _ in rebound:
            # A class's namespace, or a list that has shrunk.
            with contextlib.suppress(TypeError, LookupError):
                if slot.access is Access.ATTRIBUTE:
                    object.__setattr__(slot.holder, slot.key, slot.value)
                else:
                    slot.holder[slot.key] = slot.value
        raise
