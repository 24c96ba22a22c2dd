"""What a provider and its agent share: a directory, and options. Those are public: no secrets."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass, field

# Files in the agent's directory.
SOCKET = "agent.sock"
LOCK = "agent.lock"  # held for as long as the agent or its keeper lives
PID = "agent.pid"
REPORT = "report.json"
SWEPT = "swept"  # written last, once no process of the job is left
UNREPORTED = "unreported"  # the agent has left, and its result is nowhere but on this disk
MOUNTED = "buckets"  # for each, its cache and a link named `place`
HOSTS = "hosts"  # the names of a group's nodes
PRIVATE_HOSTS = "etc-hosts"  # scripts may see it as /etc/hosts
SLOTS = "slots"  # on a pool's worker, holds a directory for each
# Links to what the node has outside its directory.
JOB_DIRECTORY = "job-directory"
TEMPORARY_DIRECTORY = "tmp"
PRIVATE_HOME = "home"
PRIVATE_MOUNTS = "mounts"


def output_file(attempt: int) -> str:
    return f"output-{attempt}.log"


def fingerprint(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


@dataclass
class Options:
    directory: str
    token_fingerprint: str
    address: str = "127.0.0.1"  # where the job's other nodes reach this one
    port: int | None = None  # listen there on loopback, instead of on a Unix socket
    detach: bool = False  # go to the background once listening
    echo_output: bool = False  # copy the job's output to the agent's own
    report_path: str = REPORT  # where an attempt's last report is left
    idle_seconds: float = 600  # exit after this long with neither work nor a controller
    notice_seconds: float = 30  # how long the machine lives after SIGTERM
    notice_source: str | None = None  # whose metadata service to watch, such as "ec2"
    metadata_url: str = "http://169.254.169.254"
    gpus: str | None = None  # CUDA_VISIBLE_DEVICES, where the machine is shared
    is_slot: bool = False  # on a pool's worker
    # On a machine that is somebody's own, the job gets a home inside `directory`, and these
    # absolute paths in a mount namespace.
    private_home: bool = False
    private_paths: list[str] = field(default_factory=list)

    @property
    def is_host_shared(self) -> bool:
        """Whether other nodes, or somebody's own work, may be on this machine."""
        return self.private_home or self.is_slot

    def to_argument(self) -> str:
        return json.dumps(vars(self))


def is_alive(directory: str | os.PathLike[str]) -> bool:
    with suppress(FileNotFoundError), open(f"{directory}/{LOCK}") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
