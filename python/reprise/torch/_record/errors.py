"""What a function cannot do while it is recorded."""

import contextlib
import contextvars
import inspect
from collections.abc import Iterator
from typing import Any

import reprise as rp
from reprise.torch import _private_tracing as private
from reprise.torch._record.origins import line_of_error, users_line

OUTSIDE = "Do that outside the step, and pass what it needs as an argument"
_USES_DATA = (
    "A recorded step cannot wait for a value. Use torch.where in place of a branch or of a "
    "selection by a mask, return the tensor and use it outside, or run the model under "
    "torch.compile(backend='reprise')"
)

_raised: contextvars.ContextVar[list[Exception]] = contextvars.ContextVar("raised")


class Refusal(rp.InvalidState):
    """Would be raised whatever the sizes are."""


def refusal(problem: str, remedy: str, line: tuple[str, int] | None = None) -> rp.InvalidState:
    """The line is by default the innermost outside PyTorch."""
    error = Refusal(_message(problem, remedy, line or users_line(inspect.currentframe())))
    _raised.get([]).append(error)
    return error


def _message(problem: str, remedy: str, line: tuple[str, int] | None) -> str:
    place = f" at {line[0]}:{line[1]}" if line else ""
    return f"reprise.torch.record: the step {problem}{place}. {remedy}"


@contextlib.contextmanager
def refusing(shapes: Any) -> Iterator[None]:
    """Raises a refusal even if the function has caught it, and so taken a way that it never would.

    `shapes` is the trace's `ShapeEnv`, whose errors about data become refusals too.
    """
    raised: list[Exception] = []
    token = _raised.set(raised)
    try:
        with private.noting_errors_of_data(shapes, raised.append):
            yield
        # PyTorch catches some of its own, before they reach the user's code.
        if caught := next(filter(line_of_error, raised), None):
            raise caught
    except private.ERRORS_OF_DATA as error:
        raise refusal("needs the value of a tensor", _USES_DATA, line_of_error(error)) from None
    except private.UnknownResultError as error:
        # No `Refusal`: at fixed sizes, PyTorch learns the shapes of its own ops from a run.
        problem = f"cannot know the shape of the result of {error.func.name()}"
        remedy = "Describe it with torch.library.register_fake"
        raise rp.InvalidState(_message(problem, remedy, line_of_error(error))) from None
    except RuntimeError as error:
        if not private.is_refusal_of_address(error):
            raise
        remedy = "Wrap that code in a torch.library.custom_op"
        raise refusal("reads a tensor's memory in C++", remedy, line_of_error(error)) from error
    finally:
        _raised.reset(token)
