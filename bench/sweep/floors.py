"""The least time that a problem can take, from its arguments alone. This needs no PyTorch."""

import math
from dataclasses import dataclass

from problems import ITEM_BYTES, Operand, Problem

# For each matmul, its left operand.
_MATMULS = {"mm": "self", "bmm": "self", "mv": "self", "addmm": "mat1", "baddbmm": "batch1"}
# For each op that reads at indices, its table.
_TABLES = {
    "embedding": "weight",
    **dict.fromkeys(("gather", "index", "_unsafe_index", "index_select"), "self"),
}
# They take only the form of `self`.
_FACTORIES = ("copy", "fill", "zero", "uniform", "normal_functional", "bernoulli.p")
# Their gradients depend on no operand's values.
_LINEAR = ("upsample", "dropout", "reflection_pad", "replication_pad")


@dataclass(frozen=True)
class Ceilings:
    """The most that the device was measured to do."""

    bytes_per_second: float
    flops_per_second: dict[str, float]
    """Of a matmul, by its dtype."""


@dataclass(frozen=True)
class Floor:
    microseconds: float
    is_bandwidth_bound: bool


def floor(problem: Problem, ceilings: Ceilings) -> Floor:
    """Returns the time of the problem's bytes or of its FLOPs, whichever is longer."""
    moving = moved_bytes(problem) / ceilings.bytes_per_second
    computing = 0.0
    if count := flops(problem):
        rates = ceilings.flops_per_second
        computing = count / rates.get(problem.results[0].dtype, max(rates.values()))
    return Floor(1e6 * max(moving, computing), moving >= computing)


def moved_bytes(problem: Problem) -> int:
    """Counts each element that must be read, and each that must be written, once."""
    results = [problem.arguments[name] for name in problem.wanted] or problem.results
    written = sum(result.size * ITEM_BYTES[result.dtype] for result in results)
    read = problem.gradient.distinct_bytes if problem.gradient else 0
    for name, _, operand in problem.operands():
        if name == _TABLES.get(problem.name):
            read += min(operand.distinct_bytes, written)
        elif _is_read(problem, name):
            read += operand.distinct_bytes
    return read + written


def flops(problem: Problem) -> float:
    """Counts those of matmuls, convolutions and attention. Any other op is bound by its bytes."""
    given = problem.arguments
    if problem.name in _MATMULS:
        inner: int = given[_MATMULS[problem.name]].shape[-1]
        return 2 * problem.results[0].size * inner
    if problem.name.startswith("convolution"):
        output: Operand = given.get("grad_output", problem.results[0])
        places: int = given["input"].size if given["transposed"] else output.size
        taps: int = math.prod(given["weight"].shape[1:])
        return 2 * places * taps
    if problem.name == "scaled_dot_product_attention":
        return _attention_flops(problem)
    return 0


def _is_read(problem: Problem, name: str) -> bool:
    if problem.gradient:
        return not problem.name.startswith(_LINEAR)
    if problem.name == "convolution_backward":
        return name != ("input" if problem.arguments["output_mask"][0] else "weight")
    if problem.name in ("avg_pool2d_backward", "_adaptive_avg_pool2d_backward"):
        return name != "self"
    is_factory = problem.name in _FACTORIES or problem.op in _FACTORIES
    is_like = problem.name.endswith("_like") or problem.name.startswith("new_")
    return not (name == "self" and (is_factory or is_like))


def _attention_flops(problem: Problem) -> float:
    query, key, value = (problem.arguments[name].shape for name in ("query", "key", "value"))
    queries, keys = query[-2], key[-2]
    pairs = queries * keys
    if problem.arguments.get("is_causal"):
        pairs = sum(min(row + 1, keys) for row in range(queries))
    # The backward pass computes the scores again, and has two matmuls for each of the forward's.
    width = 3 * query[-1] + 2 * value[-1] if problem.gradient else query[-1] + value[-1]
    return float(2 * math.prod(query[:-2]) * pairs * width)
