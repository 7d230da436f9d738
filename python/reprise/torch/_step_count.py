"""Decides what a step of the user's loop is, from the best sign that a profile's block gives."""

from collections import Counter
from collections.abc import Hashable


class StepCount:
    """A sign that comes later in the block can overrule one that came before."""

    def __init__(self) -> None:
        self.marked = 0
        self.recorded_calls = 0
        self._optimizer_steps: Counter[int] = Counter()
        self._most_optimizer_steps = 0
        self._first_graph: Hashable | None = None
        self._first_graph_runs = 0
        self._passes = 0
        self._backward_ran = False
        self._awaits_backward = False

    def note_optimizer_step(self, optimizer: object) -> None:
        self._optimizer_steps[id(optimizer)] += 1
        steps = self._optimizer_steps[id(optimizer)]
        self._most_optimizer_steps = max(self._most_optimizer_steps, steps)

    def note_graph(self, key: Hashable, *, is_backward: bool) -> None:
        if self._first_graph is None:
            self._first_graph = key
        if key == self._first_graph:
            self._first_graph_runs += 1
            # A block that is compiled once for all layers runs many times in one pass.
            self._passes += not self._awaits_backward
            self._awaits_backward = True
        if is_backward:
            self._backward_ran = True
            self._awaits_backward = False

    @property
    def ended(self) -> int:
        """How many steps are known to have ended. A repeated graph may yet prove to be a part."""
        return self.marked or self._most_optimizer_steps or max(self.recorded_calls - 1, 0)

    def result(self) -> tuple[int, str]:
        """Returns the number of steps, which is at least 1, and what one is."""
        signs = (
            (self.marked, "ends at each call of the session's step()"),
            (self._most_optimizer_steps, "ends with each step of the optimizer"),
            (self.recorded_calls, "is a call of a recorded function"),
            (self._passes * self._backward_ran, "is a forward and a backward pass"),
            (self._first_graph_runs, "starts at each run of the first compiled graph"),
        )
        return next((sign for sign in signs if sign[0]), (1, "is the whole block"))
