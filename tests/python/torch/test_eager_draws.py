"""With `fallback_random`, compiled code takes eager's numbers, no more and no fewer."""

import pytest
import torch
from against_eager import EAGER_DRAWS, assert_close, compiled, random, results_and_gradients
from torch.nn import functional as fn
from torch.utils.checkpoint import checkpoint


def twice(draw):
    return lambda x: x * draw(x) - x.exp() * draw(x)


def after_an_unused_draw(x):
    torch.rand(3, device=x.device)
    fn.dropout(x * 2)
    return x.sin() * torch.rand_like(x)


def write_through_dropout(x):
    y = x * 2
    fn.dropout(y, training=False).add_(1)
    return y


FUNCTIONS = {
    "randn_like twice": twice(torch.randn_like),
    "randint_like twice": twice(lambda x: torch.randint_like(x, 99)),
    "uniform twice": twice(lambda x: torch.empty_like(x).uniform_()),
    "gumbel_softmax twice": twice(fn.gumbel_softmax),
    "dropout of all": lambda x: fn.dropout(x, 1.0) + x * torch.rand_like(x),
    "dropout of infinities": lambda x: fn.dropout(x.detach() / 0, 1.0),
    "dropout of none": write_through_dropout,
    "unused": after_an_unused_draw,
    "unused in a checkpoint": lambda x: checkpoint(after_an_unused_draw, x, use_reentrant=False),
}


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_results_and_the_next_draw_are_eagers(name, trains, device_name):
    x = random(3, 4, device=device_name).requires_grad_(trains)
    outcomes = [
        (results_and_gradients(function, [x]), torch.rand(2, device=device_name))
        for function in (compiled(FUNCTIONS[name], **EAGER_DRAWS), FUNCTIONS[name])
    ]
    assert_close(*outcomes)


def test_inductors_setting_stands_for_the_option():
    function, x = FUNCTIONS["unused"], random(3, 4)
    with torch._inductor.config.patch(fallback_random=True):
        actual = results_and_gradients(compiled(function), [x])
    assert_close(actual, results_and_gradients(function, [x]))
