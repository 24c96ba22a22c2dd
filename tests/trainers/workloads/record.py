"""A workload's own record of its checkpoints, kept outside the checkpoint directory."""

import json
import os
import random
import time
from pathlib import Path

CHECKPOINTS = Path(os.environ["JOBSCTL_CHECKPOINT_DIR"])
SAVE_EVERY = 10
STEP_SECONDS = 0.15  # stands for the GPU's time

_DIRECTORY = Path(os.environ["RECORD"])
_ATTEMPT = int(os.environ["JOBSCTL_ATTEMPT"])
_RANK = int(os.environ["SKYPILOT_NODE_RANK"])
_PAUSES = (0.2, 0.2, 0.5, 1.5)
_MAX_STEPS = 600


def resumed(step):
    files = [str(path.relative_to(CHECKPOINTS)) for path in CHECKPOINTS.rglob("*")]
    _note("resumed", step, files=files)


def began(step):
    """Note the start of a checkpoint, and return the seconds to pause for in the middle of it."""
    pause = random.Random(f"{os.environ['SEED']} {step}").choice(_PAUSES)
    if _ATTEMPT == 1 and os.environ.get("LONG_PAUSE_AT") == str(step):
        pause = 60
    _note("began", step, pause=pause)
    return pause


def complete(step):
    _note("complete", step)


def last_step(first):
    """The step to train to, which is near once the last preemption has been dealt."""
    file = _DIRECTORY / "last-preempted"
    is_last = file.exists() and int(file.read_text() or _ATTEMPT) < _ATTEMPT
    return first + (2 if is_last else _MAX_STEPS)


def _note(what, step, **more):
    entry = {"what": what, "step": step, "attempt": _ATTEMPT, "rank": _RANK, "at": time.time()}
    with (_DIRECTORY / "entries").open("a") as file:
        file.write(json.dumps(entry | more) + "\n")
