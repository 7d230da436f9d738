"""What a problem is, and the file that holds a collection of them. This needs no PyTorch."""

import dataclasses
import hashlib
import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

ITEM_BYTES = {
    **dict.fromkeys(("bool", "uint8", "int8"), 1),
    **dict.fromkeys(("bfloat16", "float16", "int16"), 2),
    **dict.fromkeys(("float32", "int32"), 4),
    **dict.fromkeys(("float64", "int64", "complex64"), 8),
    "complex128": 16,
}


@dataclass(frozen=True)
class Operand:
    """A tensor without its values."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    """Elements from the last 16-byte boundary to the first element."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def extent(self) -> int:
        """How many elements of memory lie from the first to the last."""
        return 1 + sum((n - 1) * s for n, s in zip(self.shape, self.strides, strict=True))

    @property
    def distinct_bytes(self) -> int:
        """Leaves out gaps, and counts a repeated element once."""
        sizes = (n for n, stride in zip(self.shape, self.strides, strict=True) if stride)
        return min(math.prod(sizes), self.extent) * ITEM_BYTES[self.dtype]

    def __str__(self) -> str:
        axes = [axis for axis, size in enumerate(self.shape) if size != 1]
        is_plain = all(self.strides[axis] == math.prod(self.shape[axis + 1 :]) for axis in axes)
        strides = "" if is_plain else f"/{_listed(self.strides)}"
        offset = f"+{self.offset}" if self.offset else ""
        return f"{self.dtype}{_listed(self.shape)}{strides}{offset}"


@dataclass(frozen=True)
class Constant:
    """A dtype, layout or memory format by its name in `torch`, or "device"."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Problem:
    """One call of an ATen op, or the backward pass of that call."""

    op: str
    """As "add.Tensor"."""
    arguments: dict[str, Any]
    """By their names in the op's schema."""
    results: tuple[Operand, ...]
    gradient: Operand | None = None
    """The first result's gradient, if the problem is the backward pass."""
    wanted: tuple[str, ...] = ()
    """The arguments whose gradients the backward pass returns."""

    @property
    def name(self) -> str:
        return self.op.partition(".")[0]

    @cached_property
    def key(self) -> str:
        """Names the problem in result files, and is the same in every collection."""
        return hashlib.sha256(json.dumps(_encode(self)).encode()).hexdigest()[:12]

    def operands(self) -> Iterator[tuple[str, int, Operand]]:
        """Yields each tensor argument's name, its position if that is a list, and its form."""
        for name, value in self.arguments.items():
            for position, item in enumerate(value if isinstance(value, tuple) else (value,)):
                if isinstance(item, Operand):
                    yield name, position, item

    @property
    def kind(self) -> str:
        """The op, with a convolution's class and pass, as these take different kernels."""
        if not self.name.startswith("convolution"):
            return self.name + (" backward" if self.gradient else "")
        given = self.arguments
        grouping = "depthwise " if given["weight"].shape[1] == 1 else "grouped "
        prefix = "transposed " if given["transposed"] else grouping * (given["groups"] > 1)
        if "output_mask" not in given:
            return f"{prefix}convolution"
        return f"{prefix}convolution {'dgrad' if given['output_mask'][0] else 'wgrad'}"

    def __str__(self) -> str:
        shown = [
            _shown(value) if isinstance(value, Operand) else f"{name}={_shown(value)}"
            for name, value in self.arguments.items()
            if value is not None and value is not False and name not in _NOT_SHOWN
        ]
        backward = f" from {self.gradient} to {', '.join(self.wanted)}" if self.gradient else ""
        return f"({', '.join(shown)}){backward}"


_NOT_SHOWN = ("device", "layout", "output_mask", "bias_sizes", "output_padding", "cudnn_enabled")


@dataclass
class Entry:
    """A problem, and how often a step of each model has it."""

    problem: Problem
    calls: dict[str, int] = field(default_factory=dict)


def merge(entries: Iterable[Entry]) -> list[Entry]:
    """Returns one entry for each distinct problem."""
    merged: dict[str, Entry] = {}
    for entry in entries:
        calls = merged.setdefault(entry.problem.key, Entry(entry.problem)).calls
        for model, count in entry.calls.items():
            calls[model] = calls.get(model, 0) + count
    return list(merged.values())


def save(entries: Iterable[Entry], path: Path) -> None:
    lines = (json.dumps(_encode(entry), separators=(",", ":")) for entry in entries)
    path.write_text("[\n" + ",\n".join(lines) + "\n]\n")


def load(path: Path) -> list[Entry]:
    return list(_decode(json.loads(path.read_text())))


_CLASSES = {each.__name__: each for each in (Operand, Constant, Problem, Entry)}


def _encode(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        fields = [_encode(getattr(value, each.name)) for each in dataclasses.fields(value)]
        return {type(value).__name__: fields}
    if isinstance(value, dict):
        return {name: _encode(item) for name, item in value.items()}
    return list(map(_encode, value)) if isinstance(value, tuple) else value


def _decode(value: Any) -> Any:
    if isinstance(value, dict):
        decoded = {name: _decode(item) for name, item in value.items()}
        name = next(iter(decoded), None)
        return _CLASSES[name](*decoded[name]) if name in _CLASSES else decoded
    return tuple(map(_decode, value)) if isinstance(value, list) else value


def _listed(values: Iterable[Any]) -> str:
    return f"[{','.join(map(_shown, values))}]"


def _shown(value: Any) -> str:
    if isinstance(value, tuple):
        return _listed(value)
    return f"{value:.3g}" if isinstance(value, float) else str(value)
