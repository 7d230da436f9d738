"""What eager PyTorch refuses is refused under the backend too."""

import functools
import math
import operator
import subprocess
import sys

import pytest
import torch
from against_eager import EAGER_DRAWS, assert_close, check_function, compiled, fallback_ops, random
from torch.nn import functional as fn

import reprise as rp
import reprise.torch

ERRORS = (RuntimeError, IndexError, ValueError)

# The host refuses these, on at least one device. Each takes a float32 matrix.
NUMBERS_AND_DTYPES = {
    "masked_fill": lambda x: x.half().masked_fill(x > 0, -1e9),
    "masked_fill with a tensor": lambda x: x.half().masked_fill(x > 0, x.abs().sum() * 1e9),
    "fill": lambda x: x.half().fill_(7e4),
    "full": lambda x: x.new_full((3,), 1e39),
    "where": lambda x: torch.where(x > 0, x, 1e300),
    "where in float16": lambda x: torch.where(x > 0, x.half(), -1e9),
    "clamp": lambda x: x.half().clamp(max=1e5),
    "index_fill": lambda x: x.half().index_fill(0, x[0, :1].long() * 0, 1e5),
    "alpha": lambda x: x.half().add(x.half(), alpha=1e5),
    "boolean alpha": lambda x: x.add(x, alpha=True),
    "pad": lambda x: fn.pad(x.half(), (1, 1), value=1e5),
    "hardtanh": lambda x: fn.hardtanh(x.half(), -1e5, 1e5),
    "leaky_relu": lambda x: fn.leaky_relu(x, 1e300),
    "addcmul": lambda x: x.addcmul(x, x, value=1e300),
    "addmm": lambda x: torch.addmm(x[:, :3], x, x.T, alpha=1e300),
    "addmm of two dtypes": lambda x: torch.addmm(x[:, :3].half(), x, x.T),
    "softplus of integers": lambda x: fn.softplus(x.long()),
    "relu of booleans": lambda x: (x > 0).relu(),
    "difference of booleans": lambda x: 1 - (x > 0),
    "resize of integers": lambda x: fn.interpolate(x.long()[None, None], (5, 5), mode="bilinear"),
    "negative power": lambda x: x.long() ** -1,
    "labels of int32": lambda x: fn.cross_entropy(x, x[:, 0].int() * 0),
    "fraction of integers in place": lambda x: x.long().mul_(0.5),
    "quotient of bytes in place": lambda x: operator.itruediv(x.byte(), 255),
    "expanded": lambda x: x.clone().expand(2, 3, 4).add_(1),
    "cholesky": lambda x: torch.linalg.cholesky(-x @ x.T),
    "inverse": lambda x: torch.linalg.inv(x[:, :3] * 0),
}

# On a GPU, eager PyTorch either asserts on the device, which ends its use, or does not look.
VALUES = {
    "one_hot above": lambda x: fn.one_hot(x.long() * 0 + 4, 4),
    "one_hot below": lambda x: fn.one_hot(x.long() * 0 - 1, 4) * x[..., None],
    "assertion": lambda x: torch._assert_async(x.sum() > 99) or x * 2,
    "assertion with a message": lambda x: torch._assert_async(x.sum() > 99, "small") or x * 2,
    "division by zeros": lambda x: x.long() // (x.long() * 0),
    "remainder by zeros": lambda x: x.long() % (x.long() * 0),
    "short source": lambda x: x.masked_scatter(x == x, x[0]),
    "divisor that wraps to zero": lambda x: x.int() % 2**40,
    "margin": lambda x: fn.multi_margin_loss(x, x[:, 0].long() * 0 + 4),
    "multilabel margin": lambda x: fn.multilabel_margin_loss(x, x.long() * 0 + 4),
    "index_fill": lambda x: x.index_fill(0, x[0].long() * 0 + 3, x[0, 0]),
}


@pytest.mark.parametrize("name", NUMBERS_AND_DTYPES)
def test_numbers_and_dtypes_are_judged_as_the_device_does(name, device_name):
    function, x = NUMBERS_AND_DTYPES[name], random(3, 4, device=device_name).detach()
    try:
        expected = function(x)
    except ERRORS:
        with pytest.raises(ERRORS):
            compiled(function)(x)
    else:
        assert device_name != "cpu" or name == "where in float16"
        assert_close(compiled(function)(x), expected, 1e-2)


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("name", VALUES)
def test_values_that_eager_refuses_are_refused(name, trains):
    x = random(3, 4).requires_grad_(trains)
    for function in (VALUES[name], compiled(VALUES[name])):
        with pytest.raises(ERRORS):
            function(x)


@pytest.mark.parametrize(
    "wrap",
    [functools.partial(compiled, dynamic=True), reprise.torch.record],
    ids=["compile", "record"],
)
@pytest.mark.parametrize(
    "function",
    [
        lambda x, value: x.masked_fill(x > 0, value),
        lambda x, value: x.clamp(min=value),
        lambda x, value: x * torch.full_like(x, value),
    ],
)
def test_a_number_that_changes_is_judged_at_each_call(wrap, function):
    fast, x = wrap(function), torch.ones(3, dtype=torch.half)
    assert [fast(x, value)[0].item() for value in (2, 3)] == [2, 3]
    with pytest.raises(RuntimeError, match="overflow"):
        fast(x, 100_000)


@pytest.mark.parametrize(
    ("probability", "target"), [(1.5, 1.0), (-0.1, 0.0), (math.nan, 1.0), (0.5, 2.0)]
)
def test_what_is_no_probability_raises_by_the_next_call(device_name, probability, target):
    fast = compiled(lambda x, y: fn.binary_cross_entropy(x, y))
    good = torch.tensor([[0.0, 0.3], [1.0, 0.5]], device=device_name)
    spoiled = torch.tensor([[0.0, probability], [1.0, target]], device=device_name)
    if device_name != "cpu":
        assert fast(*spoiled).isnan().item()
    with pytest.raises(rp.CheckFailed, match=r"binary_cross_entropy takes .*\[0, 1\] \(test_ref"):
        fast(*(spoiled if device_name == "cpu" else good))
    assert_close(fast(*good), fn.binary_cross_entropy(*good))


def test_an_assertion_runs_once_and_cuts_no_program(device_name):
    def function(x, labels):
        return fn.dropout(fn.one_hot(labels, 4) * x).tanh() * labels[:, None]

    labels = torch.tensor([0, 3, 1], device=device_name)
    coverage = check_function(function, random(3, 4, device=device_name), labels, **EAGER_DRAWS)
    assert fallback_ops(coverage) == {"aten::_assert_async", "aten::native_dropout"}
    assert (len(coverage.fallbacks), coverage.programs) == (2, 2)


def test_a_label_out_of_range_for_one_hot_fails_the_next_read(gpu_name):
    program = f"""
import torch
fast = torch.compile(lambda labels: torch.nn.functional.one_hot(labels, 2), backend="reprise")
for last in (1, 2):
    print(fast(torch.tensor([0, last], device="{gpu_name}")).tolist(), flush=True)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.count("[[") == 1
    assert done.returncode != 0
    assert "assert" in done.stderr


def test_an_index_out_of_range_in_the_last_call_is_reported_at_the_end(gpu_name):
    program = f"""
import torch
torch.compile(lambda rows: rows[rows], backend="reprise")(torch.tensor([0, 7], device="{gpu_name}"))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "7 is outside [0, 2)" in done.stderr
