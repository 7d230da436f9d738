"""What a function cannot do while it is recorded."""

import inspect

import reprise as rp
from reprise.torch._record.origins import users_line


def refusal(problem: str, remedy: str, line: tuple[str, int] | None = None) -> rp.InvalidState:
    """The line is by default the innermost outside PyTorch."""
    line = line or users_line(inspect.currentframe())
    place = f" at {line[0]}:{line[1]}" if line else ""
    return Refusal(f"reprise.torch.record: the step {problem}{place}. {remedy}")


class Refusal(rp.InvalidState):
    """Would be raised whatever the sizes are."""


USES_DATA = (
    "A recorded step cannot wait for a value. Use torch.where in place of a branch, return the "
    "tensor and use it outside, or run the model under torch.compile(backend='reprise')"
)
