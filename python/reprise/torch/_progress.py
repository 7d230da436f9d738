"""The slow work of a first step. A terminal shows what it is busy with."""

import contextlib
import gc
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from typing import TextIO

QUIET_SECONDS = 2.0
_REFRESH_SECONDS = 0.25
_START_LINE_AGAIN = "\r\x1b[K"

# Those of all threads, the innermost last.
_activities: list[str] = []


@contextlib.contextmanager
def progress(activity: str) -> Iterator[None]:
    """Keeps one line on the standard error while the block runs, if that is a terminal."""
    terminal, is_done = sys.stderr, threading.Event()
    shows = not _activities and terminal is not None and terminal.isatty()
    writer = threading.Thread(target=_write, args=(terminal, is_done), daemon=True)
    _activities.append(activity)
    # The block makes a million objects, and the collector would go over them again and again.
    was_collecting = gc.isenabled()
    gc.disable()
    if shows:
        writer.start()
    try:
        yield
    finally:
        if was_collecting:
            gc.collect(1)
            gc.enable()
        if shows:
            is_done.set()
            writer.join()
        _activities.remove(activity)


def _write(terminal: TextIO, is_done: threading.Event) -> None:
    start = time.monotonic()
    if is_done.wait(QUIET_SECONDS):
        return
    while not is_done.is_set():
        line = f"Reprise: {time.monotonic() - start:.0f} s, {_activities[-1]}"
        terminal.write(_START_LINE_AGAIN + line[: shutil.get_terminal_size().columns - 1])
        terminal.flush()
        is_done.wait(_REFRESH_SECONDS)
    terminal.write(_START_LINE_AGAIN)
    terminal.flush()
