"""Lightning's `self.log`, which keeps metrics of its own, runs after each replay."""

import sys
from collections.abc import Callable
from typing import Any

from reprise.torch._record.effects import Effect
from reprise.torch._record.patches import Patches

# Lightning files a value under the hook that is running, whose name it keeps in this attribute.
_HOOK = "_current_fx_name"


def put_off_logs(patches: Patches, after: list[Effect]) -> None:
    def put_off(log: Callable[..., None], module: Any, *args: Any, **kwargs: Any) -> None:
        after.append(Effect(_log, (log, module, getattr(module, _HOOK), args, kwargs)))

    for package in ("lightning.pytorch", "pytorch_lightning"):
        if package in sys.modules:
            patches.function(sys.modules[package].LightningModule, "log", put_off)


def _log(log: Callable[..., None], module: Any, hook: str, args: Any, kwargs: Any) -> None:
    running = getattr(module, _HOOK)
    setattr(module, _HOOK, hook)
    try:
        log(module, *args, **kwargs)
    finally:
        setattr(module, _HOOK, running)
