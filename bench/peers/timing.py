"""How every peer's step is timed, which is also how bench/main.cpp times Reprise's."""

import time
from collections.abc import Callable

Step = Callable[[], object]

WINDOW_SECONDS = 0.4


def mean_seconds(step: Step, count: int, wait: Step) -> float:
    """Returns the mean time of `count` steps, from an idle device to an idle device."""
    wait()
    began = time.perf_counter()
    for _ in range(count):
        step()
    wait()
    return (time.perf_counter() - began) / count


def steady_figures(step: Step, wait: Step, window: float = WINDOW_SECONDS) -> dict[str, float]:
    """Warms up, and returns the median of five windows of steps and how far they lie apart."""
    mean_seconds(step, 5, wait)
    count = max(2, round(window / mean_seconds(step, 3, wait)))
    least, _, median, _, most = sorted(mean_seconds(step, count, wait) for _ in range(5))
    return {"step_ms": round(median * 1e3, 4), "spread": round(most / least - 1, 3)}
