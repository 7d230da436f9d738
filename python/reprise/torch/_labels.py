"""Finds where in the user's model a node came from."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

import torch
from torch import fx

from reprise.torch._private import NOT_MODULES

_FRAME = re.compile(r'File "(.*)", line (\d+)')
_PYTORCH = str(Path(torch.__file__).parent) + "/"

# Dynamo writes a path as the code that fetches the module: L['self']._modules['blocks'][0].
_STEP = re.compile(r"\[(?:'([^']*)'|(\d+))\]|\.(\w+)")
# How a forward method, or a decorator around it, refers to the compiled module itself.
_ROOT = re.compile(r"^(self|fn|args\.0)(\.|$)")
_IMPORTED = "G['__import_"
_REMEMBERED_TEXTS = 4096


class Origin(NamedTuple):
    """What `record` notes in a node's meta, in place of Dynamo's stacks."""

    module: str
    source: tuple[str, int] | None


def module_path(node: fx.Node) -> str:
    """Returns the path of the innermost module as `named_modules` has it, or else nothing."""
    if "origin" in node.meta:
        return str(node.meta["origin"].module)
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    # A module that a library keeps as a global has no place in the model.
    codes = [code for code, _ in (stack or {}).values() if not code.startswith(_IMPORTED)]
    return _path_in(codes[-1]) if codes else ""


@functools.lru_cache(_REMEMBERED_TEXTS)
def _path_in(code: str) -> str:
    steps = ["".join(step) for step in _STEP.findall(code)]
    return _ROOT.sub("", ".".join(step for step in steps if step not in NOT_MODULES))


def source_line(node: fx.Node) -> tuple[str, int] | None:
    """Returns the innermost line outside PyTorch, or else the innermost of all."""
    if "origin" in node.meta:
        origin: Origin = node.meta["origin"]
        return origin.source
    return _line_in(node.meta.get("stack_trace") or "")


@functools.lru_cache(_REMEMBERED_TEXTS)
def _line_in(stack_trace: str) -> tuple[str, int] | None:
    frames = _FRAME.findall(stack_trace)
    frames = [frame for frame in frames if not frame[0].startswith(_PYTORCH)] or frames
    return (frames[-1][0], int(frames[-1][1])) if frames else None
