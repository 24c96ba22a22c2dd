"""Distributed training with torch.distributed.checkpoint, which also saves when it is signalled."""

import argparse
import os
import shutil
import signal
from pathlib import Path

import torch
import torch.distributed as distributed
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.utils.data import DataLoader, Dataset

OUTPUTS = Path("outputs")
SAVE_EVERY = 500


class Batches(Dataset):
    """Batches that follow from their index, so that a resumed run sees the same data."""

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        inputs = torch.randn(64, 16, generator=torch.Generator().manual_seed(index))
        return inputs, inputs.sin().sum(dim=1, keepdim=True)


def saved_steps() -> list[int]:
    return sorted(int(folder.name.removeprefix("step-")) for folder in OUTPUTS.glob("step-*"))


def save(model: nn.Module, optimizer: torch.optim.Optimizer, step: int) -> None:
    weights, moments = get_state_dict(model, optimizer)
    dcp.save({"model": weights, "optimizer": moments}, checkpoint_id=OUTPUTS / f"step-{step}")
    if os.environ["LOCAL_RANK"] == "0":
        for old in saved_steps()[:-2]:
            shutil.rmtree(OUTPUTS / f"step-{old}")


def load(model: nn.Module, optimizer: torch.optim.Optimizer, step: int) -> None:
    weights, moments = get_state_dict(model, optimizer)
    state = {"model": weights, "optimizer": moments}
    dcp.load(state, checkpoint_id=OUTPUTS / f"step-{step}")
    set_state_dict(
        model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000)
    steps = parser.parse_args().steps
    signals = []
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda number, _: signals.append(number))

    distributed.init_process_group("gloo")
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 1))
    model = nn.parallel.DistributedDataParallel(network)
    optimizer = torch.optim.Adam(model.parameters())
    if done := max(saved_steps(), default=0):
        load(model, optimizer, done)
    print(f"starting after step {done}")

    indices = range(done * ranks + rank, steps * ranks, ranks)
    loader = DataLoader(Batches(), batch_size=None, sampler=indices, num_workers=2)
    for step, (inputs, targets) in enumerate(loader, start=done + 1):
        loss = nn.functional.mse_loss(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

        # The signal reaches the ranks at different moments, and all must save the same step.
        distributed.all_reduce(stopping := torch.tensor(len(signals)))
        if stopping or step % SAVE_EVERY == 0 or step == steps:
            save(model, optimizer, step)
            print(f"saved step {step}: loss {loss.item():.6f}")
        if stopping:
            print(f"stopped after step {step}")
            break
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
