"""What the three examples share: a language model with LoRA adapters, and paragraphs to learn."""

import argparse
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, DataCollatorForLanguageModeling

BATCH = 8
MAX_TOKENS = 256
LEARNING_RATE = 1e-3
DROPOUT = 0.05


class Task(NamedTuple):
    model: Any
    rows: list[dict[str, list[int]]]
    collate: Any
    """Pads a batch to its longest row."""
    steps: int

    def loader(self) -> torch.utils.data.DataLoader:
        sampler = torch.utils.data.RandomSampler(self.rows, num_samples=self.steps * BATCH)
        return torch.utils.data.DataLoader(
            self.rows, BATCH, sampler=sampler, collate_fn=self.collate
        )


def task_from_command_line(description: str | None) -> Task:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub's name or a folder"
    )
    parser.add_argument("--text", type=Path, help="a file in UTF-8 (Python's language reference)")
    parser.add_argument("--steps", type=int, default=200)
    options = parser.parse_args()

    torch.manual_seed(0)
    text = options.text.read_text("utf-8-sig") if options.text else "\n\n".join(topics.values())
    paragraphs = [" ".join(part.split()) for part in text.split("\n\n")]
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    rows = [tokenizer(x, truncation=True, max_length=MAX_TOKENS) for x in paragraphs if len(x) > 80]
    if not rows:
        parser.error(f"{options.text} has no paragraph of more than 80 characters")

    dtype = torch.bfloat16 if torch.cuda.is_available() else torch.float32
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=dtype, use_cache=False)
    adapters = LoraConfig(r=16, lora_alpha=32, lora_dropout=DROPOUT, target_modules="all-linear")
    model = get_peft_model(model, adapters)
    collate = DataCollatorForLanguageModeling(tokenizer, mlm=False)
    return Task(model.train(), rows, collate, options.steps)
