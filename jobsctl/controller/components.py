"""The parts of a controller that its effects work with."""

from dataclasses import dataclass

from jobsctl.clock import Clock
from jobsctl.controller.data.job_files import Files
from jobsctl.controller.logs.job_logs import Logs
from jobsctl.controller.reconcile.registry import Ledger
from jobsctl.controller.scheduling.queue import Waitlist
from jobsctl.controller.scheduling.unavailable_zones import Memory
from jobsctl.controller.scheduling.usage import Holdings
from jobsctl.controller.secret_box import Vault
from jobsctl.providers.registry import Providers


@dataclass(frozen=True)
class Services:
    clock: Clock
    ledger: Ledger
    providers: Providers
    memory: Memory
    holdings: Holdings
    waitlist: Waitlist
    files: Files
    logs: Logs
    vault: Vault
