"""Calls in a graph that are no ATen op."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class HostCall:
    """The target of a node. PyTorch runs `function`, unless it has a lowering."""

    name: str
    function: Callable[..., Any]
    reason: str = "Reprise has no such op"
    """Why it is in PyTorch, for users."""
    writes: tuple[int, ...] = ()
    """The positions of the arguments that it changes in place."""
    has_effects: bool = False
    may_refuse: bool = False
    """Whether it is there to raise an error for bad data."""
    is_barrier: bool = False
    """Whether it runs after all calls before it, and before all calls after it."""

    def __post_init__(self) -> None:
        # FX writes this one into the code that it generates.
        object.__setattr__(self, "__name__", "host_" + re.sub(r"\W", "_", self.name, flags=re.A))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)
