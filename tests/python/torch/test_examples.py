"""Each example of fine-tuning prints the losses that it prints without `record`."""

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
