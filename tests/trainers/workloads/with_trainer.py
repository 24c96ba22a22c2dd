"""A tiny Trainer run, which pauses between a checkpoint's weights and its optimizer state."""

import os
import time

import record
import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint


class Recorded(Trainer):
    def training_step(self, *arguments, **options):
        time.sleep(record.STEP_SECONDS)
        return super().training_step(*arguments, **options)

    # No callback is told of the start of a checkpoint, nor of one that is made on a signal.
    def _save_checkpoint(self, *arguments, **options):
        self.pause = record.began(self.state.global_step)
        super()._save_checkpoint(*arguments, **options)
        record.complete(self.state.global_step)

    def _save_optimizer_and_scheduler(self, directory):
        time.sleep(self.pause)
        super()._save_optimizer_and_scheduler(directory)

    def _load_rng_state(self, checkpoint):
        super()._load_rng_state(checkpoint)  # the last file that is read
        record.resumed(self.state.global_step)


last = get_last_checkpoint(record.CHECKPOINTS)
first = int(last.rpartition("-")[2]) if last else 0
trainer = Recorded(
    model=GPT2LMHeadModel(
        GPT2Config(vocab_size=64, n_embd=16, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0)
    ),
    train_dataset=[{"input_ids": ids, "labels": ids} for ids in torch.randint(64, (8000, 8))],
    args=TrainingArguments(
        output_dir=str(record.CHECKPOINTS),
        max_steps=record.last_step(first),
        per_device_train_batch_size=2,
        save_steps=record.SAVE_EVERY,
        save_total_limit=2,
        enable_jit_checkpoint=os.environ["SKYPILOT_NUM_NODES"] == "1",
        logging_steps=1,
        report_to="tensorboard",
        use_cpu=True,
    ),
)
if not last:
    record.resumed(0)
trainer.train(resume_from_checkpoint=last)
print(f"stopped after step {trainer.state.global_step}")
if torch.distributed.is_initialized():
    # On a busy machine, gloo's threads abort one in some tens of processes as Python shuts down.
    os._exit(0)
