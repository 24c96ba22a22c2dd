"""The `local` section of the config."""

from jobsctl.spec.base.field_types import PositiveNumber
from jobsctl.spec.base.units import Gib
from jobsctl.spec.config.providers import ProviderConfig, RemoteIdentity
from jobsctl.spec.job.accelerators import OneAccelerator


class LocalConfig(ProviderConfig):
    """`local`: the resources that jobs may use, in place of those detected on this machine."""

    cpus: PositiveNumber | None = None
    memory: Gib | None = None
    gpus: OneAccelerator | None = None
    remote_identity: RemoteIdentity | None = None
