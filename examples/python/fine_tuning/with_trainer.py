"""Fine-tunes with transformers' Trainer, whose forward and backward pass become one graph."""

import tempfile

from task import BATCH, LEARNING_RATE, task_from_command_line
from transformers import Trainer, TrainingArguments

import reprise.torch

task = task_from_command_line(__doc__)
with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder,
        max_steps=task.steps,
        per_device_train_batch_size=BATCH // 2,
        gradient_accumulation_steps=2,
        learning_rate=LEARNING_RATE,
        logging_steps=1,
        remove_unused_columns=False,
    )
    trainer = Trainer(task.model, arguments, task.collate, task.rows)
    trainer.training_step = reprise.torch.record(trainer.training_step)
    trainer.train()

for entry in trainer.state.log_history[:-1]:
    print(f"step {entry['step']}, loss {entry['loss']:.4f}")
