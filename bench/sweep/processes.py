"""An object in a process of its own, which may crash or hang without ending the run."""

import multiprocessing
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any


@dataclass(frozen=True)
class Reply:
    value: Any = None
    error: str | None = None
    is_fatal: bool = False
    """The process is gone, with all that it held."""


class Remote:
    """Each request has one reply, and the first reply is that of making the object.

    After a method has raised, the object's `check_health` decides whether the process lives on.
    """

    def __init__(self, make: Callable[[], Any]) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(make, theirs), daemon=True)
        self._process.start()
        theirs.close()
        self.asked_at = time.monotonic()

    def ask(self, method: str, *args: Any) -> None:
        self.asked_at = time.monotonic()
        try:
            self.connection.send((method, args))
        except OSError:
            self.kill()  # The reply says so.

    def reply(self, patience: float) -> Reply:
        """Waits until `patience` seconds after the request, and then ends the process."""
        reply: Reply
        try:
            if self.connection.poll(max(0, self.asked_at + patience - time.monotonic())):
                reply = self.connection.recv()
            else:
                reply = Reply(error=f"it took over {patience:.0f} s", is_fatal=True)
        except (EOFError, OSError):
            self._process.join(5)
            reply = Reply(error=f"its process ended with {self._process.exitcode}", is_fatal=True)
        if reply.is_fatal:
            self.kill()
        return reply

    def kill(self) -> None:
        self._process.kill()


def close_all(remotes: Sequence[Remote]) -> None:
    """Gives the processes a few seconds to end by themselves."""
    end = time.monotonic() + 5
    for remote in remotes:
        remote.connection.close()
    for remote in remotes:
        remote._process.join(max(0, end - time.monotonic()))
        remote.kill()


def _serve(make: Callable[[], Any], connection: Connection) -> None:
    try:
        served = make()
    except Exception:
        connection.send(Reply(error=traceback.format_exc(), is_fatal=True))
        return
    connection.send(Reply())
    while True:
        try:
            method, args = connection.recv()
        except EOFError:
            return
        try:
            reply = Reply(getattr(served, method)(*args))
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            message = f"{type(error).__name__}: {str(error)[:400]} (in {place.name})"
            reply = Reply(error=" ".join(message.split()))
        if reply.error:
            try:
                served.check_health()
            except Exception:
                reply = Reply(error=reply.error, is_fatal=True)
        connection.send(reply)
