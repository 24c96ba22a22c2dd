"""The parts of a controller that its effects work with."""

from dataclasses import dataclass

from jobsctl.clock import Clock
from jobsctl.controller.data.job_files import JobFiles
from jobsctl.controller.logs.job_logs import Logs
from jobsctl.controller.reconcile.registry import JobRegistry
from jobsctl.controller.scheduling.queue import CapacityQueue
from jobsctl.controller.scheduling.unavailable_zones import UnavailableZones
from jobsctl.controller.scheduling.usage import UsageTracker
from jobsctl.controller.secret_box import SecretBox
from jobsctl.providers.registry import Providers


@dataclass(frozen=True)
class Components:
    clock: Clock
    registry: JobRegistry
    providers: Providers
    memory: UnavailableZones
    holdings: UsageTracker
    capacity_queue: CapacityQueue
    files: JobFiles
    logs: Logs
    secret_box: SecretBox
