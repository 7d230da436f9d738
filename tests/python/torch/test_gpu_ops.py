"""The ops that PyTorch picks on a GPU are lowered too.

Tracing needs no kernels, so these tests call them by name and run on the CPU as well.
"""

import math
from typing import Any

import pytest
import torch
from against_eager import (
    EAGER_DRAWS,
    assert_close,
    compiled,
    fallback_ops,
    random,
    results_and_gradients,
)
from torch import Tensor
from torch.nn import functional as fn

import reprise.torch

aten = torch.ops.aten


def fused(kernel: str, *operands: Tensor, dropout: float) -> Any:
    query, key, value, bias = operands
    if kernel == "flash":
        return aten._scaled_dot_product_flash_attention(query, key, value, dropout, True)[0]
    op = getattr(aten, f"_scaled_dot_product_{kernel}_attention")
    bias = bias.expand(2, 2, 8, 8) if kernel == "efficient" else bias.detach()
    return op(query, key, value, bias, True, dropout, True)[0]


def by_hand(kernel: str, *operands: Tensor, dropout: float) -> Tensor:
    query, key, value, bias = operands
    scores = query @ key.mT / math.sqrt(query.shape[-1])
    if kernel != "flash":
        scores = scores + (bias if kernel == "efficient" else bias.detach())
    scores = scores.where(torch.ones(8, 8, dtype=torch.bool).tril(), -math.inf)
    return fn.dropout(scores.softmax(-1), dropout) @ value


@pytest.mark.parametrize("dropout", [0.0, 0.3])
@pytest.mark.parametrize("kernel", ["flash", "efficient", "cudnn"])
def test_each_attention_kernel_becomes_reprises(kernel: str, dropout: float) -> None:
    inputs = [part.detach().requires_grad_() for part in random(3, 2, 2, 8, 16)] + [random(8, 8)]
    expected = results_and_gradients(lambda *x: by_hand(kernel, *x, dropout=dropout), inputs)
    with reprise.torch.coverage() as coverage:
        function = compiled(lambda *x: fused(kernel, *x, dropout=dropout), **EAGER_DRAWS)
        assert_close(results_and_gradients(function, inputs), expected)
    assert fallback_ops(coverage) == ({"aten::native_dropout"} if dropout else set())


def test_cudnns_batch_norm_becomes_reprises() -> None:
    def by_name(x: Tensor, weight: Tensor, mean: Tensor, variance: Tensor) -> Any:
        return torch.cudnn_batch_norm(x, weight, -weight, mean, variance, True, 0.1, 1e-5)[0]

    def plain(x: Tensor, weight: Tensor, mean: Tensor, variance: Tensor) -> Any:
        return fn.batch_norm(x, mean, variance, weight, -weight, True, 0.1, 1e-5)

    outcomes = []
    with reprise.torch.coverage() as coverage:
        for function in (compiled(by_name), plain):
            inputs = [random(2, 3, 4, 4), random(3), torch.zeros(3), torch.ones(3)]
            outcomes.append((results_and_gradients(function, inputs), inputs))
    assert_close(*outcomes)
    assert not coverage.fallbacks


def test_the_fused_rms_norm_becomes_reprises() -> None:
    inputs = [random(3, 8), random(8)]
    expected = results_and_gradients(lambda x, weight: fn.rms_norm(x, [8], weight), inputs)
    with reprise.torch.coverage() as coverage:
        function = compiled(lambda x, weight: aten._fused_rms_norm(x, [8], weight, None)[0])
        assert_close(results_and_gradients(function, inputs), expected)
    assert not coverage.fallbacks


def test_a_padded_causal_mask_of_booleans_skips_the_future(device_name, tmp_path, monkeypatch):
    def function(x: Tensor, is_token: Tensor) -> Tensor:
        mask = torch.ones(32, 32, dtype=torch.bool, device=x.device).tril() & is_token
        return fn.scaled_dot_product_attention(x, x * 0.5, x * 3, mask)

    x = random(2, 2, 32, 16, device=device_name).detach()
    is_token = torch.arange(32, device=device_name) >= 3
    monkeypatch.setenv("REPRISE_DUMP", str(tmp_path))
    result = compiled(function)(x.bfloat16(), is_token)
    assert_close(result.float().cpu(), function(x.cpu(), is_token.cpu()), 0.03)
    (dump,) = tmp_path.glob("*/*-recognize_attention.txt")
    assert "causal>" in dump.read_text(encoding="utf-8")
