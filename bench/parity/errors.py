"""How far two runs of training may lie apart.

The error of a set of tensors is that of its worst one: the 2-norm of the difference over the 2-norm
of PyTorch's tensor. Weights are compared by their change from the start, so not training at all is
an error of 1. The error of the losses is their largest difference over the range that they cover.
"""

import math

from comparison import Finding
from torch import Tensor

Tensors = dict[str, Tensor]

SMOOTH_TOLERANCES = {"gradients": 1e-4, "first update": 3e-3, "losses": 1e-4, "final weights": 3e-3}
# After the first step some ReLU does switch in one program alone, and the runs drift apart.
KINKED_TOLERANCES = SMOOTH_TOLERANCES | {"losses": 1e-3, "final weights": 1e-2}

# A tolerance widens to this many times PyTorch's own distance from its run in the next higher
# precision, but never so far that a wrong program would pass.
DRIFT_FACTOR = 4
WIDEST_TOLERANCE = 0.1


def tensors_error(actual: Tensors, expected: Tensors) -> tuple[float, str]:
    """Returns the error of the worst tensor, and says which it is."""
    if unmatched := actual.keys() ^ expected.keys():
        return math.inf, f"only one side has {min(unmatched)}"
    errors = {}
    for name, tensor in expected.items():
        if actual[name].shape != tensor.shape:
            return math.inf, f"the shapes of {name} differ"
        difference = (actual[name].double() - tensor).norm()
        error = difference / tensor.double().norm() if difference else difference
        errors[name] = error.nan_to_num(math.inf, math.inf).item()
    worst = max(errors, key=errors.__getitem__)
    return errors[worst], f"worst of {len(errors)}: {worst}"


def losses_error(actual: Tensor, expected: Tensor) -> tuple[float, str]:
    """Returns the error of the worst step, and says how the loss moved."""
    error = (actual - expected).abs().max() / (expected.max() - expected.min())
    return error.item(), f"{actual[0]:.3f} to {actual[-1]:.3f} in {len(actual)} steps"


def judged(
    name: str, quantity: str, tolerance: float, error: tuple[float, str], drift: tuple[float, str]
) -> Finding:
    """`drift` is the error of PyTorch's run against its own run in a higher precision."""
    widened = min(max(tolerance, DRIFT_FACTOR * drift[0]), WIDEST_TOLERANCE)
    remark = f"{error[1]}; PyTorch's own drift {drift[0]:.1e}"
    return Finding(name, quantity, error[0], widened, remark)
