"""Replaces functions of PyTorch's for the length of a trace, and only on its thread."""

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any

from reprise.torch import _private

_ABSENT = object()


def is_passed() -> bool:
    """The tracer's own code runs without the dispatch mode, and on real or fake tensors."""
    return _private.count_dispatch_modes() == 0 or _private.is_faking()


class Patches(contextlib.ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._thread = threading.get_ident()

    def is_own_thread(self) -> bool:
        return threading.get_ident() == self._thread

    def function(self, owner: Any, name: str, replacement: Callable[..., Any]) -> None:
        """`replacement` takes the original, and then its arguments."""
        self.attribute(owner, name, self.wrapped(getattr(owner, name), replacement))

    def wrapped(self, original: Callable[..., Any], replacement: Callable[..., Any]) -> Any:
        @functools.wraps(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != self._thread:
                return original(*args, **kwargs)
            return replacement(original, *args, **kwargs)

        return call

    def attribute(self, owner: Any, name: str, value: object) -> None:
        before = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        if before is _ABSENT:
            self.callback(delattr, owner, name)
        else:
            self.callback(setattr, owner, name, before)

    def item(self, holder: dict[str, Any], key: str, value: object) -> None:
        self.callback(holder.__setitem__, key, holder[key])
        holder[key] = value

    def shadow(self, namespace: dict[str, Any], name: str, value: object) -> None:
        """Hides a built-in function from the code of one module."""
        if name not in namespace:
            namespace[name] = value
            self.callback(namespace.pop, name, None)
