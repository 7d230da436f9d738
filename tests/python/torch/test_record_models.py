"""Models of other libraries train under `record` as they do eagerly, at lengths that vary."""

from types import SimpleNamespace

import peft
import pytest
import timm
import torch
import transformers
from recorded_twin import Twins, training

import reprise.torch

SIZES = {
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


def llama(**options):
    config = transformers.LlamaConfig(**SIZES, num_key_value_heads=1, **options)
    return transformers.LlamaForCausalLM(config)


def checkpointed_lora():
    model = llama(use_cache=False, tie_word_embeddings=True)
    model.gradient_checkpointing_enable()
    options = peft.LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False)
    return peft.get_peft_model(model, options)


def bert():
    dropouts = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    return transformers.BertForMaskedLM(transformers.BertConfig(**SIZES, **dropouts))


def t5():
    sizes = {"vocab_size": 50, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1}
    config = transformers.T5Config(**sizes, decoder_start_token_id=0, dropout_rate=0.0)
    return transformers.T5ForConditionalGeneration(config)


def text_batch(device, length):
    ids = torch.randint(1, 50, (3, length), device=device)
    mask = torch.ones_like(ids)
    mask[1, length // 2 :] = 0
    labels = ids.masked_fill(mask == 0, -100)
    return transformers.BatchEncoding({"input_ids": ids, "attention_mask": mask, "labels": labels})


def fine_tuning(model):
    weights = [x for x in model.train().parameters() if x.requires_grad]
    optimizer = torch.optim.SGD(weights, 0.1, momentum=0.9)

    def step(batch):
        optimizer.zero_grad()
        output = model(**batch)
        output.loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(weights, 0.5)
        optimizer.step()
        return output.loss.detach(), output.logits.detach(), norm

    return SimpleNamespace(model=model, optimizer=optimizer, step=step)


@pytest.mark.parametrize("make", [checkpointed_lora, bert, t5])
def test_a_language_model_trains_with_one_trace_for_all_lengths(device_name, make):
    twins = Twins(lambda: fine_tuning(make().to(device_name)))
    for length in (9, 11, 10):
        twins(text_batch(device_name, length))
    with reprise.torch.coverage() as coverage:
        twins(text_batch(device_name, 12))
    assert twins.recorded.trace_count == 2
    assert (coverage.programs, coverage.fallbacks) == (1, [])


def test_a_model_returns_its_own_containers(device_name):
    model = llama().to(device_name).eval()
    recorded = reprise.torch.record(torch.no_grad()(lambda batch: model(**batch)))
    for length in (9, 11):
        batch = text_batch(device_name, length)
        ours, theirs = recorded(batch), model(**batch)
        assert type(ours) is type(theirs)
        following = [
            model(batch["input_ids"][:, :1], past_key_values=x.past_key_values).logits
            for x in (ours, theirs)
        ]
        torch.testing.assert_close(*following, atol=1e-4, rtol=1e-4)


def test_a_vision_model_trains_at_any_batch_size(device_name):
    def make_model(device):
        return timm.create_model("resnet10t", num_classes=3, channels=(8, 8, 8, 8)).to(device)

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        sgd = lambda x: torch.optim.SGD(x, 1e-3)  # noqa: E731
        twins = Twins(lambda: training(device_name, sgd, make_model), 1e-3)
        for rows in (8, 5, 6):
            labels = torch.randint(3, (rows,), device=device_name)
            twins(torch.randn(rows, 3, 64, 64, device=device_name), labels)
    assert twins.recorded.trace_count == 2
