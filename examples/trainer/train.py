"""Fine-tunes distilgpt2 on a text file with the Hugging Face Trainer."""

import argparse
import logging
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint

MODEL = "distilbert/distilgpt2"
OUTPUTS = Path("outputs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--save-steps", type=int, default=20)
    parser.add_argument("--length", type=int, default=64, help="of a sequence, in tokens")
    options = parser.parse_args()

    OUTPUTS.mkdir(exist_ok=True)
    handlers = [logging.StreamHandler(), logging.FileHandler(OUTPUTS / "train.log")]
    logging.basicConfig(format="%(asctime)s %(message)s", handlers=handlers)
    log = logging.getLogger("train")
    log.setLevel(logging.INFO)
    set_seed(0)

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.eos_token
    text = " ".join(options.text.read_text().split())
    tokens = tokenizer(text, return_tensors="pt", verbose=False).input_ids[0]
    sequences = tokens.unfold(0, options.length, options.length)
    trainer = Trainer(
        model=AutoModelForCausalLM.from_pretrained(MODEL),
        processing_class=tokenizer,
        train_dataset=[{"input_ids": ids, "labels": ids} for ids in sequences],
        args=TrainingArguments(
            output_dir=str(OUTPUTS),
            max_steps=options.steps,
            per_device_train_batch_size=2,
            save_steps=options.save_steps,
            save_total_limit=2,
            logging_steps=1,
            report_to="tensorboard",
        ),
    )

    last = get_last_checkpoint(OUTPUTS)
    log.info("starting from %s", last or MODEL)
    trainer.train(resume_from_checkpoint=last)
    trainer.save_model(str(OUTPUTS / "final"))
    log.info("finished at step %d", trainer.state.global_step)


if __name__ == "__main__":
    main()
