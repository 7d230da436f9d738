"""Models of other libraries train unchanged, with small random weights."""

from collections.abc import Callable
from typing import Any

import pytest
import timm
import torch
import transformers
from against_eager import EAGER_DRAWS, check_function, check_training, compiled, fallback_ops
from torch import Tensor, nn
from torch.nn import functional as fn

import reprise.torch

# What the promise of "every matmul, convolution and attention" is about.
HEAVY = ("mm", "conv", "attention")

SIZES: Any = {
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
}


def text_batch(device_name: str) -> dict[str, Tensor]:
    """Two sequences, of which one is padded."""
    ids = torch.randint(50, (2, 8), device=device_name)
    mask = torch.ones_like(ids)
    mask[1, 5:] = 0
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


def text_loss(model: Any, batch: dict[str, Tensor]) -> Any:
    return model(**batch).loss


def image_loss(model: Any, images: Tensor) -> Tensor:
    return fn.cross_entropy(model(images), torch.arange(len(images), device=images.device))


def without_attention_dropout_on_a_gpu(device_name: str) -> float:
    """Eager PyTorch's fused kernels draw masks that nothing else can."""
    return 0.1 if device_name == "cpu" else 0.0


def test_gpt2_fine_tunes(device_name: str) -> None:
    torch.manual_seed(0)
    dropout = without_attention_dropout_on_a_gpu(device_name)
    config = transformers.GPT2Config(**SIZES, attn_pdrop=dropout, bos_token_id=0, eos_token_id=0)
    model = transformers.GPT2LMHeadModel(config).to(device_name)
    coverage = check_training(
        model, text_loss, [text_batch(device_name) for _ in range(3)], fullgraph=False, **EAGER_DRAWS
    )
    assert coverage.lowered["aten::addmm"] == 4
    assert fallback_ops(coverage) <= {"aten::native_dropout"}


def test_resnet18_fine_tunes(device_name: str) -> None:
    torch.manual_seed(0)
    model = timm.create_model("resnet18", num_classes=10, channels=(8, 8, 16, 16)).to(device_name)
    batches = [torch.randn(4, 3, 64, 64, device=device_name) for _ in range(3)]
    coverage = check_training(model, image_loss, batches)
    assert not coverage.fallbacks
    assert coverage.programs == 2


LANGUAGE_MODELS: dict[str, Callable[[], nn.Module]] = {
    "bert": lambda: transformers.BertForMaskedLM(
        transformers.BertConfig(**SIZES, attention_probs_dropout_prob=0.0)
    ),
    "llama": lambda: transformers.LlamaForCausalLM(
        transformers.LlamaConfig(**SIZES, num_key_value_heads=2)
    ),
}


@pytest.mark.parametrize("name", LANGUAGE_MODELS)
def test_other_language_models_train(name: str, device_name: str) -> None:
    torch.manual_seed(0)
    model = LANGUAGE_MODELS[name]().to(device_name)
    coverage = check_training(model, text_loss, [text_batch(device_name)], fullgraph=False, **EAGER_DRAWS)
    assert coverage.lowered["attention_backward"] == 1
    assert not [op for op in fallback_ops(coverage) if any(word in op for word in HEAVY)]


@pytest.mark.parametrize("name", ["bert", "t5"])
def test_models_with_dropout_and_padding_leave_nothing_in_pytorch(name: str, device_name: str) -> None:
    torch.manual_seed(0)
    model: Any
    if name == "bert":
        model = transformers.BertForMaskedLM(transformers.BertConfig(**SIZES))
    else:
        sizes: Any = {"vocab_size": 50, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1}
        config = transformers.T5Config(**sizes, decoder_start_token_id=0, use_cache=False)
        model = transformers.T5ForConditionalGeneration(config)
    fast = compiled(model.to(device_name).train(), fullgraph=False)
    with reprise.torch.coverage() as coverage:
        text_loss(fast, text_batch(device_name)).backward()
    assert coverage.lowered["dropout"] > 0
    assert not coverage.fallbacks
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


def test_the_fused_inference_of_transformer_layers_runs_in_reprise(device_name: str) -> None:
    torch.manual_seed(0)
    options: Any = {"batch_first": True, "device": device_name}
    first = nn.TransformerEncoderLayer(16, 2, 32, **options).eval()
    second = nn.TransformerEncoderLayer(16, 2, 32, 0, "gelu", norm_first=True, **options).eval()

    def function(x: Tensor, padding: Tensor, future: Tensor) -> Any:
        return (
            *(first(x), first(x, future), second(x, future, padding)),
            *(second(x, src_key_padding_mask=padding), *first.self_attn(x, x, x, padding)),
            first.self_attn(x, x, x, need_weights=False)[0],
        )

    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    inputs = torch.randn(2, 5, 16), padding, torch.ones(5, 5).triu(1).bool()
    with torch.no_grad():
        assert not check_function(function, *(x.to(device_name) for x in inputs)).fallbacks
