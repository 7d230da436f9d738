"""Finds where in the user's model a node came from."""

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
    if not codes:
        return ""
    code = codes[-1]
    steps = ["".join(step) for step in _STEP.findall(code)]
    return _ROOT.sub("", ".".join(step for step in steps if step not in NOT_MODULES))


def source_line(node: fx.Node) -> tuple[str, int] | None:
    """Returns the innermost line outside PyTorch, or else the innermost of all."""
    if "origin" in node.meta:
        origin: Origin = node.meta["origin"]
        return origin.source
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    frames = [frame for frame in frames if not frame[0].startswith(_PYTORCH)] or frames
    return (frames[-1][0], int(frames[-1][1])) if frames else None
