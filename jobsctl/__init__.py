"""Managed jobs: stage the files, find machines, and recover until the job is done."""

TYPE_CHECKING = False  # not from `typing`: the command must handle Ctrl-C before any import
if TYPE_CHECKING:
    from jobsctl.client.client import Client, connect
    from jobsctl.client.handles import Job, Jobs, Pool
    from jobsctl.client.lines import LogLine
    from jobsctl.client.shell import Terminal
    from jobsctl.errors import InvalidInputError, JobsctlError, NoSuchJobError
    from jobsctl.spec import JobSpec
    from jobsctl.status import Status
    from jobsctl.views import CheckpointInfo, EventInfo, JobInfo, PoolInfo

__version__ = "0.1.0"
__all__ = [
    "CheckpointInfo",
    "Client",
    "EventInfo",
    "InvalidInputError",
    "Job",
    "JobInfo",
    "JobSpec",
    "Jobs",
    "JobsctlError",
    "LogLine",
    "NoSuchJobError",
    "Pool",
    "PoolInfo",
    "Status",
    "Terminal",
    "connect",
]

_MODULES = {
    "client.client": ("Client", "connect"),
    "client.handles": ("Job", "Jobs", "Pool"),
    "client.lines": ("LogLine",),
    "client.shell": ("Terminal",),
    "errors": ("InvalidInputError", "JobsctlError", "NoSuchJobError"),
    "spec": ("JobSpec",),
    "status": ("Status",),
    "views": ("CheckpointInfo", "EventInfo", "JobInfo", "PoolInfo"),
}


def __getattr__(name: str) -> object:
    """Import a public name on first use, so that `jobsctl --help` stays fast."""
    from importlib import import_module

    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"jobsctl.{module}"), name)
    raise AttributeError(f"module 'jobsctl' has no attribute {name!r}")
