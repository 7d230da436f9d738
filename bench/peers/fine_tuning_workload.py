"""Fine-tuning of a model with SmolLM2-135M's sizes, on batches padded to their longest row.

On the CPU the model has two layers, and the rows are short.
"""

import math
from collections.abc import Callable

import peft
import torch
import transformers
from library_workloads import own_loss
from torch import Tensor, nn

Batch = dict[str, Tensor]

KINDS = ("lora", "full")

_ROWS = 8
_LONGEST = 1024
_USED_TOKENS = 2000


def make_model(kind: str, device: str, frozen_dtype: torch.dtype = torch.bfloat16) -> nn.Module:
    """With `lora`, adapters in float32 train beside frozen weights. With `full`, all weights do."""
    config = transformers.LlamaConfig(
        num_hidden_layers=2 if device == "cpu" else 30,
        hidden_size=576,
        intermediate_size=1536,
        num_attention_heads=9,
        num_key_value_heads=3,
        vocab_size=49152,
        tie_word_embeddings=True,
        use_cache=False,
    )
    model = transformers.LlamaForCausalLM(config)
    if kind == "lora":
        adapters = peft.LoraConfig(target_modules="all-linear", r=16, lora_dropout=0.05)
        model = peft.get_peft_model(model.to(frozen_dtype), adapters)
    return model.to(device).train()


def make_batch(device: str) -> Batch:
    """The lengths of the rows are log-normal, with a median of 148 tokens on a GPU."""
    median = 8 if device == "cpu" else 148
    lengths = torch.empty(_ROWS, 1).log_normal_(math.log(median), 0.6).clamp(4, _LONGEST).long()
    is_token = torch.arange(int(lengths.max())) < lengths
    tokens = torch.randint(3, _USED_TOKENS, is_token.shape)
    return {
        "input_ids": tokens.where(is_token, 0).to(device),
        "attention_mask": is_token.long().to(device),
        "labels": tokens.where(is_token, -100).to(device),
    }


def training_step(
    model: nn.Module, optimizer: torch.optim.Optimizer, *, autocast: bool
) -> Callable[[Batch], Tensor]:
    """Returns a step with clipping, that gives its loss."""
    (group,) = optimizer.param_groups
    device = group["params"][0].device.type

    def step(batch: Batch) -> Tensor:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=autocast):
            loss = own_loss(model, **batch)
        loss.backward()
        nn.utils.clip_grad_norm_(group["params"], max_norm=1)
        optimizer.step()
        return loss.detach()

    return step
