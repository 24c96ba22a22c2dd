"""A tiny run with torch.distributed.checkpoint, which pauses while each rank's file is open."""

import shutil
import signal
import time

import record
import torch
import torch.distributed as distributed
import torch.distributed.checkpoint as dcp
from torch.utils.data import DataLoader


class Pausing(dcp.DefaultSavePlanner):
    def __init__(self, pause):
        super().__init__()
        self.pause = pause

    def resolve_data(self, item):
        time.sleep(self.pause)
        self.pause = 0
        return super().resolve_data(item)


def folders():
    return sorted(record.CHECKPOINTS.glob("step-*"))


signals = []
signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
distributed.init_process_group("gloo")

# Each element counts the steps, so a shard from another step shows.
shard = torch.zeros(100_000)
state, first = {f"shard-{distributed.get_rank()}": shard}, 0
if found := folders():
    dcp.load(state, checkpoint_id=found[-1])
    first = int(found[-1].name.removeprefix("step-"))
    assert shard.eq(first).all(), f"{found[-1]} has a shard of step {shard[0]}"
record.resumed(first)

for step in DataLoader(range(first + 1, record.last_step(first) + 1), None, num_workers=2):
    time.sleep(record.STEP_SECONDS)
    shard += 1
    distributed.all_reduce(stopping := torch.tensor(len(signals)))
    if stopping or step % record.SAVE_EVERY == 0:
        planner = Pausing(record.began(step))
        dcp.save(state, checkpoint_id=record.CHECKPOINTS / f"step-{step:06}", planner=planner)
        record.complete(step)
        for old in folders()[:-2]:
            shutil.rmtree(old)
    if stopping:
        break
distributed.destroy_process_group()
