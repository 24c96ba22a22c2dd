"""Job files and config: parses YAML into models, with errors that give the file and line."""

from jobsctl.spec.base.errors import SpecError
from jobsctl.spec.base.units import Amount
from jobsctl.spec.config.files import Layers, load_config, read_config
from jobsctl.spec.config.model import Config
from jobsctl.spec.config.providers import ProviderConfig
from jobsctl.spec.config.sky_import import import_sky_config
from jobsctl.spec.job.accelerators import Accelerator
from jobsctl.spec.job.job import JobSpec
from jobsctl.spec.job.machine import Autostop
from jobsctl.spec.job.mounts import GitWorkdir, Storage, Volume
from jobsctl.spec.job.resources import Candidate, Resources
from jobsctl.spec.job.task import TaskSpec
from jobsctl.spec.load.job import load_job
from jobsctl.spec.load.job_files import read_job
from jobsctl.spec.load.overrides import Overrides
from jobsctl.spec.schema import json_schema

__all__ = [
    "Accelerator",
    "Amount",
    "Autostop",
    "Candidate",
    "Config",
    "GitWorkdir",
    "JobSpec",
    "Layers",
    "Overrides",
    "ProviderConfig",
    "Resources",
    "SpecError",
    "Storage",
    "TaskSpec",
    "Volume",
    "import_sky_config",
    "json_schema",
    "load_config",
    "load_job",
    "read_config",
    "read_job",
]
