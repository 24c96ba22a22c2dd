"""What the config's sections for all clouds of VMs have in common."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from jobsctl.providers.errors import PermanentError
from jobsctl.providers.vm.config import VmCloudConfig
from jobsctl.providers.vm.images import machine_images
from jobsctl.spec import Candidate, TaskSpec

# The values of `remote_identity` with which a machine gets no access to anything of the user's.
NO_IDENTITY = ("NO_UPLOAD", "NONE", "LOCAL_CREDENTIALS")

_RESOURCES = ("instance_type", "image_id", "disk_size", "disk_tier", "ports", "labels")
_CONFIG = ("docker.run_options", "nvidia_gpus.disable_ecc", "provision.install_conda")
_SECTION = (
    *("use_internal_ips", "ssh_proxy_command", "ssh_user", "post_provision_runcmd", "labels"),
    *("price_table", "allowed_regions", "boot_timeout", "remote_identity"),
)


def honoured(cloud: str, *own_settings: str) -> frozenset[str]:
    """The keys that every cloud acts on, and those of one cloud's own section."""
    return frozenset(
        {
            *(f"resources.{key}" for key in _RESOURCES),
            *(f"config.{key}" for key in _CONFIG),
            *(f"config.{cloud}.{key}" for key in (*_SECTION, *own_settings)),
        }
    )


def by_glob(setting: str | Sequence[Mapping[str, str]] | None, task: TaskSpec) -> str | None:
    """A name, or the first in a list of `GLOB: name` that matches the task's."""
    if setting is None or isinstance(setting, str):
        return setting
    pairs = (pair for entry in setting for pair in entry.items())
    return next((name for glob, name in pairs if fnmatchcase(task.name or "", glob)), None)


def allowed_regions(settings: VmCloudConfig, candidate: Candidate) -> set[str] | None:
    """None if nothing limits them."""
    images, proxies = machine_images(candidate), settings.ssh_proxy_command
    limits: dict[str, Sequence[str] | None] = {
        "the region": [candidate.region] if candidate.region else None,
        "`allowed_regions`": settings.allowed_regions,
        "`ssh_proxy_command`": list(proxies) if isinstance(proxies, dict) else None,
        "`image_id`": [region for region in images if region],
    }
    given = {name: set(regions) for name, regions in limits.items() if regions}
    if given and not set.intersection(*given.values()):
        raise PermanentError(f"no region agrees with {' and '.join(given)}")
    return set.intersection(*given.values()) if given else None
