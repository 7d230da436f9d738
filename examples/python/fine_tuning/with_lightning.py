"""Fine-tunes with Lightning, whose training step becomes one graph."""

from typing import Any

import lightning
import torch
from task import LEARNING_RATE, task_from_command_line

import reprise.torch


class Tuner(lightning.LightningModule):  # type: ignore[misc]
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW([x for x in self.parameters() if x.requires_grad], LEARNING_RATE)

    def training_step(self, batch: Any) -> torch.Tensor:
        loss = self.model(**batch).loss
        self.log("loss", loss, prog_bar=True)
        return loss

    def on_train_batch_end(self, *_: Any) -> None:
        self.print(f"step {self.global_step}, loss {self.trainer.callback_metrics['loss']:.4f}")


task = task_from_command_line(__doc__)
trainer = lightning.Trainer(
    devices=1, max_epochs=1, gradient_clip_val=1.0, logger=False, enable_checkpointing=False
)
loop = trainer.fit_loop.epoch_loop.automatic_optimization
loop.run = reprise.torch.record(loop.run)
trainer.fit(Tuner(task.model), task.loader())
