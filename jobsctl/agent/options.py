"""The options that a provider starts an agent with. Anyone may read them: they hold no secret."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field

from jobsctl.protocol.node_layout import REPORT


def fingerprint(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


@dataclass
class Options:
    """An agent's command-line options, which are passed as one JSON argument."""

    directory: str
    token_fingerprint: str
    address: str = "127.0.0.1"  # where the job's other nodes reach this one
    port: int | None = None  # listen there on loopback, instead of on a Unix socket
    detach: bool = False  # go to the background once listening
    echo_output: bool = False  # copy the job's output to the agent's own
    report_path: str = REPORT  # where an attempt's final report is written
    idle_seconds: float = 600  # exit after this long with neither work nor a controller
    notice_seconds: float = 30  # how long the machine lives after SIGTERM
    notice_source: str | None = None  # whose metadata service to watch, such as "ec2"
    metadata_url: str = "http://169.254.169.254"
    gpus: str | None = None  # CUDA_VISIBLE_DEVICES, where the machine is shared
    is_slot: bool = False  # on a pool's worker
    # On a user's own machine, the job gets a home inside `directory`, and these
    # absolute paths in a mount namespace.
    private_home: bool = False
    private_paths: list[str] = field(default_factory=list)

    @property
    def is_host_shared(self) -> bool:
        """Whether other nodes, or a user's own work, may be on this machine."""
        return self.private_home or self.is_slot

    def to_argument(self) -> str:
        return json.dumps(vars(self))
