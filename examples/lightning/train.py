"""Fits a small network with Lightning, which saves after each epoch and on SIGTERM."""

import argparse

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import TensorBoardLogger
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Regression(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 1))

    def on_train_start(self) -> None:
        self.print(f"starting after step {self.global_step}")

    def training_step(self, batch: list[torch.Tensor], index: int) -> torch.Tensor:
        inputs, targets = batch
        loss = nn.functional.mse_loss(self.network(inputs), targets)
        self.log("loss", loss)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20_000)
    steps = parser.parse_args().steps

    lightning.seed_everything(0)
    inputs = torch.randn(64_000, 16)
    data = DataLoader(TensorDataset(inputs, inputs.sin().sum(dim=1, keepdim=True)), batch_size=64)
    trainer = lightning.Trainer(
        max_steps=steps,
        logger=TensorBoardLogger("outputs"),
        callbacks=[ModelCheckpoint("outputs/checkpoints", save_last=True, save_on_exception=True)],
        enable_progress_bar=False,
    )
    try:
        trainer.fit(Regression(), data, ckpt_path="last")
    finally:
        print(f"stopped after step {trainer.global_step}")


if __name__ == "__main__":
    main()
