"""A tensor runtime that records a step once, replays it, and says where its time goes."""

import importlib as _importlib
import typing as _typing

from reprise._core import *  # noqa: F403
from reprise._core import DType
from reprise._core import __version__ as __version__
from reprise._errors import *  # noqa: F403

float32 = DType.float32
bfloat16 = DType.bfloat16
float16 = DType.float16
int32 = DType.int32
int64 = DType.int64
uint8 = DType.uint8
boolean = DType.boolean


if _typing.TYPE_CHECKING:
    from reprise import torch as torch
else:

    def __getattr__(name):
        # PyTorch is optional, and takes seconds to import.
        if name == "torch":
            return _importlib.import_module("reprise.torch")
        raise AttributeError(f"module 'reprise' has no attribute {name!r}")
