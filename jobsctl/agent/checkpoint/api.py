"""`save()`, for use inside a job. Nodes have this file as `jobsctl.checkpoint`."""

import os
import time

MARKER = ".jobsctl-save"
ERROR = ".jobsctl-error"  # with a marker's suffix, it says why that save failed


class SaveError(OSError):
    """The checkpoint was not stored."""


def save() -> None:
    """Store $JOBSCTL_CHECKPOINT_DIR as it is now, or raise SaveError. Outside a job, do nothing."""
    directory = os.environ.get("JOBSCTL_CHECKPOINT_DIR")
    if not directory:
        return
    suffix = f"-{os.urandom(4).hex()}"
    marker, error = (os.path.join(directory, name + suffix) for name in (MARKER, ERROR))
    open(marker, "w").close()
    while os.path.exists(marker):
        time.sleep(0.01)
    if os.path.exists(error):
        with open(error, encoding="utf-8") as file:
            reason = file.read()
        os.remove(error)
        raise SaveError(f"The checkpoint was not stored: {reason}")
