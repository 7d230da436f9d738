"""The examples that fine-tune a published model, on a tiny one, beside eager PyTorch."""

import json
import re
import runpy
import sys
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers

import reprise.torch

EXAMPLES = Path(__file__).parents[3] / "examples/python/fine_tuning"
WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
STEPS = 6


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    """A tiny model in a folder, and paragraphs of 17 to 24 words."""
    folder = tmp_path_factory.mktemp("model")
    vocabulary = {word: number for number, word in enumerate(["end", *WORDS])}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "end"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="end")
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(
        vocab_size=len(vocabulary), **sizes, num_attention_heads=2, initializer_range=0.3
    )
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    lengths = [17] * 12 + list(range(18, 25))
    paragraphs = (" ".join((WORDS * 3)[:length]) for length in lengths)
    (folder / "text").write_text("\n\n".join(paragraphs), encoding="utf-8")
    return ["--model", str(folder), "--text", str(folder / "text"), "--steps", str(STEPS)]


@pytest.mark.parametrize("name", ["plain_loop", "with_trainer", "with_lightning"])
def test_an_example_trains_as_it_does_eagerly(name, options, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", [name, *options])
    monkeypatch.setattr("task.DROPOUT", 0.0)

    def losses():
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return [float(x) for x in re.findall(r", loss (\d+\.\d+)", capsys.readouterr().out)]

    with reprise.torch.coverage() as coverage:
        recorded = losses()
    assert coverage.lowered["attention_backward"] > 0
    # By default, AdamW counts its steps on the CPU.
    assert {call.module for call in coverage.fallbacks} <= {"optimizer"}
    monkeypatch.setattr(reprise.torch, "record", lambda step: step)
    # On a GPU the weights are bfloat16.
    assert recorded == pytest.approx(losses(), rel=2e-2 if torch.cuda.is_available() else 1e-3)
    assert len(recorded) == STEPS
    assert recorded[-1] < 0.9 * recorded[0]


@pytest.fixture
def smollm2(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES.parent / "smollm2")
    return runpy.run_path(str(EXAMPLES.parent / "smollm2/main.py"))


def test_the_native_example_learns_to_count(smollm2, options, monkeypatch, capsys):
    sizes = [
        "--steps",
        "12",
        "--batch",
        "2",
        "--length",
        "12",
        "--rate",
        "0.02",
        "--new-tokens",
        "3",
    ]
    monkeypatch.setattr(sys, "argv", ["", *options, *sizes, "--prompt", "one two", "--compare"])
    smollm2["main"]()
    output = capsys.readouterr().out
    assert "logits differ from those of transformers" in output
    assert "before: one two three four five" not in output
    assert "after: one two three four five" in output


@pytest.mark.parametrize("tied", [False, True])
def test_the_native_llama_is_that_of_transformers(smollm2, device, tied, tmp_path):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=37,
        hidden_size=24,
        intermediate_size=20,
        num_hidden_layers=2,
        num_attention_heads=6,
        num_key_value_heads=2,
        rope_parameters={"rope_type": "default", "rope_theta": 50.0},
        tie_word_embeddings=tied,
        initializer_range=0.5,
        eos_token_id=None,
    )
    theirs = transformers.LlamaForCausalLM(config)
    theirs.save_pretrained(tmp_path)
    ours = smollm2["Llama"](device, tmp_path)
    smollm2["compare"](ours, tmp_path, list(range(11)))

    tokens = torch.randint(37, [2, 9])
    theirs(tokens, labels=tokens).loss.backward()
    given, weights = device.tensor(tokens), ours.module.tensors()
    loss = reprise.cross_entropy(ours(given)[:, :-1].transpose(1, 2), given[:, 1:])
    gradients = reprise.gradients(loss, list(weights.values()))
    found = {name: torch.tensor(x.numpy()) for name, x in zip(weights, gradients, strict=True)}
    expected = {name: weight.grad for name, weight in theirs.named_parameters()}
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)

    norm, recorded = ours.norm, []
    ours.norm = lambda x: recorded.append(x.shape) or norm(x)
    expected = theirs.generate(tokens[:1, :3], max_new_tokens=9, do_sample=False)
    assert smollm2["generate"](ours, tokens[0, :3].tolist(), 9) == expected[0].tolist()
    assert recorded == [(1, 1, 24)]


def test_the_native_llama_refuses_a_setting_that_it_lacks(smollm2, cpu, tmp_path):
    config = {"model_type": "llama", "rope_parameters": {"rope_type": "yarn"}}
    (tmp_path / "config.json").write_text(json.dumps(config), encoding="utf-8")
    with pytest.raises(ValueError, match="rope_type = 'yarn'"):
        smollm2["Llama"](cpu, tmp_path)
