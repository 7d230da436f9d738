"""Finds the module, the line and the phase of each op, from the stack."""

import contextlib
import copy
import inspect
import random
import traceback
import types
from pathlib import Path

import torch
from torch import nn

import reprise as rp
from reprise.torch import _private_tracing as private
from reprise.torch._labels import Origin

_NOT_USERS = (
    *(f"{Path(str(package.__file__)).parent}/" for package in (torch, rp)),
    f"{Path(__file__).resolve().parents[2]}/",
    *(str(module.__file__) for module in (contextlib, copy, random)),
)


def users_line(frame: types.FrameType | None) -> tuple[str, int] | None:
    """Returns the innermost line outside PyTorch and Reprise."""
    while frame is not None and frame.f_code.co_filename.startswith(_NOT_USERS):
        frame = frame.f_back
    return None if frame is None else (frame.f_code.co_filename, frame.f_lineno)


def depth_of_users_line() -> int:
    """Returns the `stacklevel` at which a warning of the caller's names the user's line."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return next((i for i, file in enumerate(files) if not file.startswith(_NOT_USERS)), 1)


def line_of_error(error: BaseException) -> tuple[str, int] | None:
    line, step = None, error.__traceback__
    while step is not None:
        if not step.tb_frame.f_code.co_filename.startswith(_NOT_USERS):
            line = step.tb_frame.f_code.co_filename, step.tb_lineno
        step = step.tb_next
    return line


class Origins:
    def __init__(self) -> None:
        # With the module itself, which keeps its id in use.
        self._paths: dict[int, tuple[str, nn.Module]] = {}
        self._of_autograd: dict[int, Origin] = {}

    def current(self) -> tuple[Origin, rp.Phase, bool]:
        """Also returns whether a checkpoint is repeating the op."""
        running = private.running_autograd_number()
        is_repeat = running is not None and torch.is_grad_enabled()
        if running is not None and not is_repeat and running in self._of_autograd:
            return self._of_autograd[running], rp.Phase.backward, False
        frame = inspect.currentframe()
        origin = Origin(self._module_path(frame), users_line(frame))
        # Autograd has made this op's node already, if it has one.
        self._of_autograd.setdefault(private.next_autograd_number() - 1, origin)
        return origin, rp.Phase.forward if running is None else rp.Phase.backward, is_repeat

    def _module_path(self, frame: types.FrameType | None) -> str:
        callers: list[nn.Module] = []
        while frame is not None:
            if frame.f_code is private.CALL_OF_A_MODULE:
                callers.append(frame.f_locals["self"])
                if id(callers[0]) in self._paths:
                    break
            frame = frame.f_back
        for module in reversed(callers):
            outer = self._paths.get(id(module), ("",))[0]
            for path, inner in module.named_modules(prefix=outer) if not outer else ():
                self._paths.setdefault(id(inner), (path, inner))
        return self._paths.get(id(callers[0]), ("",))[0] if callers else ""
