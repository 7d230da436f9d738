"""Tells a user's code from a library's, which issues no ops and holds none of its settings."""

import functools
import sys
import sysconfig
from collections.abc import Mapping
from typing import Any

from reprise import _core

_FOLDERS = ("<frozen", *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))


def is_library(namespace: Mapping[str, Any]) -> bool:
    """Whether these are the globals of an installed module whose package does not use Reprise."""
    package = str(namespace.get("__name__")).partition(".")[0]
    file = namespace.get("__file__")
    if package == "reprise" or (file is None and package in sys.builtin_module_names):
        return True
    if not str(file).startswith(_FOLDERS):
        return False
    return package in sys.stdlib_module_names or not _uses_reprise(package)


@functools.cache
def _uses_reprise(package: str) -> bool:
    ours = {id(x) for x in (sys.modules["reprise"], *filter(callable, vars(_core).values()))}
    return any(
        id(value) in ours
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] == package
        for value in list(getattr(module, "__dict__", {}).values())
    )
