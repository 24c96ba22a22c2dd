"""The mounts and the agent's options of a node that shares its host, for `local` and `ssh`."""

import posixpath

from jobsctl.agent.options import Options, fingerprint
from jobsctl.agent.workspace.paths import leaves_home
from jobsctl.providers.common.capacity import Share
from jobsctl.providers.errors import PermanentError
from jobsctl.spec import TaskSpec

HIDES_OUR_FILES = "a mount at {} would hide jobsctl's own files"
NEEDS_NAMESPACE = (
    "a mount at {} needs a private mount namespace, which the host does not allow;"
    " mount it under ~/ instead"
)


def absolute_mounts(task: TaskSpec) -> list[str]:
    """Return the mounts that need a mount namespace. Refuse a relative one that leaves the home."""
    if outside := next(filter(leaves_home, task.file_mounts), None):
        raise PermanentError(f"the mount at {outside} is outside the node's home")
    return list(filter(posixpath.isabs, task.file_mounts))


def agent_options(directory: str, token: str, share: Share, private_paths: list[str]) -> Options:
    """Return the options that keep a node to its own home, mounts and GPUs."""
    return Options(
        directory,
        fingerprint(token),
        detach=True,
        gpus=",".join(map(str, share.gpus)),
        private_home=True,
        private_paths=private_paths,
    )
