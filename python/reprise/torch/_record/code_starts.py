"""Tells of each piece of Python code as it starts to run on this thread."""

import contextlib
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

# Takes the frame, and returns whether it wants to hear of that code again.
Listener = Callable[[types.FrameType], bool]

_TOOLS = range(3, 5)  # Python reserves the other numbers.


@contextlib.contextmanager
def code_starts(listener: Listener) -> Iterator[None]:
    """From Python 3.12 on, code that the listener is done with runs at full speed."""
    monitoring: Any = getattr(sys, "monitoring", None)
    free = [tool for tool in _TOOLS if monitoring and monitoring.get_tool(tool) is None]
    with _monitored(monitoring, free[0], listener) if free else _profiled(listener):
        yield


@contextlib.contextmanager
def _monitored(monitoring: Any, tool: int, listener: Listener) -> Iterator[None]:
    thread = threading.get_ident()

    def on_start(code: types.CodeType, _: int) -> object:
        is_wanted = threading.get_ident() != thread or listener(sys._getframe(1))
        return None if is_wanted else monitoring.DISABLE

    monitoring.use_tool_id(tool, "reprise")
    monitoring.register_callback(tool, monitoring.events.PY_START, on_start)
    monitoring.restart_events()
    monitoring.set_events(tool, monitoring.events.PY_START)
    try:
        yield
    finally:
        monitoring.set_events(tool, 0)
        monitoring.register_callback(tool, monitoring.events.PY_START, None)
        monitoring.free_tool_id(tool)


@contextlib.contextmanager
def _profiled(listener: Listener) -> Iterator[None]:
    # By id, as the hash of code is slow.
    done: dict[int, types.CodeType] = {}

    def on_event(frame: types.FrameType, event: str, _: Any) -> None:
        if event == "call" and id(frame.f_code) not in done and not listener(frame):
            done[id(frame.f_code)] = frame.f_code

    before = sys.getprofile()
    sys.setprofile(on_event)
    try:
        yield
    finally:
        sys.setprofile(before if callable(before) else None)  # One from C cannot be put back.
