"""Fine-tunes a published model on real text, with the whole step as one graph."""

import torch
from task import LEARNING_RATE, task_from_command_line
from transformers import BatchEncoding

import reprise.torch

task = task_from_command_line(__doc__)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = task.model.to(device)
weights = [weight for weight in model.parameters() if weight.requires_grad]
optimizer = torch.optim.AdamW(weights, LEARNING_RATE)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, task.steps)


@reprise.torch.record
def step(batch: BatchEncoding) -> torch.Tensor:
    optimizer.zero_grad()
    loss = model(**batch).loss
    loss.backward()
    torch.nn.utils.clip_grad_norm_(weights, 1.0)
    optimizer.step()
    return loss.detach()


for batch in task.loader():
    loss = step(batch.to(device))
    schedule.step()
    print(f"{batch['input_ids'].shape[1]:3} tokens, loss {loss.item():.4f}")
