"""What a path's name says about a file in the checkpoint directory."""

from __future__ import annotations

import re

TRAINER_LAST_FILE = "trainer_state.json"
DCP_LAST_FILE = ".metadata"

_LOG = re.compile(
    r"\.(log(\.\d+)?|out|err|stdout|stderr|wandb)$|\.tfevents\.|(^|/)(wandb|mlruns)/"
    r"|(^|/)(hparams\.yaml|stdout|stderr|metrics\.csv)$"
    r"|(^|[/_.-])logs?([_.-][^/]*)?\.(txt|csv|jsonl)$"
)
_TENSORS = re.compile(
    r"\.(pt|pth|ckpt|safetensors|distcp|bin|npz|keras|msgpack|pkl|pickle|joblib|tar|zip)$"
)
_SHARD = re.compile(r"(rank|shard|node|worker|rng_state)[-_]?\d|\d-of-\d|\.distcp$", re.IGNORECASE)
_STEP = re.compile(
    r"(?<![a-z])((?:checkpoints?|ch?kpt|steps?|epoch|iter|iteration|update|snapshot|save)[-_=.]?)"
    r"(\d+)",
    re.IGNORECASE,
)
# Ranks and folds also give directories bare numbers for names, but they count in ones.
_ROUND_NUMBER = re.compile(r"0*[1-9]\d*[05]")
_NUMBER = re.compile(r"\d+")


def is_log(path: str) -> bool:
    """Whether it is a log, or a file of TensorBoard, W&B or MLflow, other than weights."""
    return bool(_LOG.search(path)) and not _TENSORS.search(path)


def holds_tensors(path: str) -> bool:
    """Whether it has the extension of a format that is of no use until it is whole."""
    return bool(_TENSORS.search(path))


def is_archive(path: str) -> bool:
    """Whether it holds tensors in a format that is never added to, nor changed in place."""
    return holds_tensors(path) and not path.endswith((".bin", ".pkl", ".pickle"))


def has_records(path: str) -> bool:
    """Whether it has a record on each line, so that half a line would trip its reader up."""
    return path.endswith((".jsonl", ".ndjson", ".csv", ".tsv"))


def is_shard(path: str) -> bool:
    """Whether it is one of several like it, each written by another rank."""
    return bool(_SHARD.search(path))


def is_checkpoint(path: str) -> bool:
    """Whether it is named as the files of checkpoints are."""
    return holds_tensors(path) or step_directory(path) is not None


def is_last_file(path: str) -> bool:
    """Whether a framework writes it once the rest of a checkpoint is there."""
    return name_of(path) in (TRAINER_LAST_FILE, DCP_LAST_FILE)


def pattern_of(path: str) -> str:
    """The path with `#` for each number, which is the same for each checkpoint of a job."""
    return _NUMBER.sub("#", path)


def step_of(name: str) -> tuple[str, tuple[int, ...]] | None:
    """For a name such as `checkpoint-20`, the series `checkpoint-#` and its step."""
    if _ROUND_NUMBER.fullmatch(name):
        return "#", (int(name),)
    numbers = tuple(int(number) for _, number in _STEP.findall(name))
    return (_STEP.sub(r"\1#", name), numbers) if numbers else None


def step_directory(path: str) -> str | None:
    """The innermost directory such as `checkpoint-20` that the path is in."""
    while path := parent_of(path):
        if step_of(name_of(path)):
            return path
    return None


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def extension_of(path: str) -> str:
    _, dot, extension = name_of(path).rpartition(".")
    return extension if dot else ""
