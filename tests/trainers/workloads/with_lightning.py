"""A tiny Lightning run, which pauses between a numbered checkpoint and `last.ckpt`."""

import time
from pathlib import Path

import lightning
import record
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.plugins.io import TorchCheckpointIO
from torch.utils.data import DataLoader


class Recorded(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint, path, storage_options=None):
        if Path(path).name.startswith("last"):
            super().save_checkpoint(checkpoint, path)
            record.complete(checkpoint["global_step"])
        else:
            pause = record.began(checkpoint["global_step"])
            super().save_checkpoint(checkpoint, path)
            time.sleep(pause)


class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.line = torch.nn.Linear(4, 4)

    def on_train_start(self):
        record.resumed(self.global_step)
        self.last_step = record.last_step(self.global_step)

    def training_step(self, points, index):
        time.sleep(record.STEP_SECONDS)
        self.trainer.should_stop = self.global_step + 1 >= self.last_step
        self.log("loss", loss := torch.dist(self.line(points), points))
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


lightning.Trainer(
    accelerator="cpu",
    max_epochs=-1,
    logger=TensorBoardLogger(record.CHECKPOINTS, flush_secs=1),
    log_every_n_steps=1,
    callbacks=ModelCheckpoint(record.CHECKPOINTS / "ckpt", save_last=True, save_on_exception=True),
    plugins=Recorded(),
).fit(Line(), DataLoader(torch.randn(record.SAVE_EVERY, 4)), ckpt_path="last")
