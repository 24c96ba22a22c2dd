"""Interprets the settings that all VM clouds have: supported keys, labels and regions."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from jobsctl.providers.errors import PermanentError
from jobsctl.providers.vm.config import VmCloudConfig
from jobsctl.providers.vm.images import machine_images
from jobsctl.spec import Candidate, TaskSpec

# The values of `remote_identity` that give a VM no access to anything of the user's.
NO_IDENTITY = ("NO_UPLOAD", "NONE", "LOCAL_CREDENTIALS")

_RESOURCE_KEYS = ("instance_type", "image_id", "disk_size", "disk_tier", "ports", "labels")
_CONFIG_KEYS = ("docker.run_options", "nvidia_gpus.disable_ecc", "provision.install_conda")
_SECTION_KEYS = """use_internal_ips ssh_proxy_command ssh_user post_provision_runcmd labels
    price_table allowed_regions boot_timeout remote_identity"""


def supported_keys(cloud: str, own_keys: str) -> frozenset[str]:
    """A value for `Provider.honours`: the keys of every VM cloud, and those of one's own section.

    `own_keys` are separated by white space.
    """
    keys = [f"resources.{key}" for key in _RESOURCE_KEYS]
    keys += [f"config.{key}" for key in _CONFIG_KEYS]
    keys += [f"config.{cloud}.{key}" for key in _SECTION_KEYS.split() + own_keys.split()]
    return frozenset(keys)


def for_task(setting: str | Sequence[Mapping[str, str]] | None, task: TaskSpec) -> str | None:
    """Resolve a setting that is a name, or a list of `GLOB: name` to match the task's name to."""
    if setting is None or isinstance(setting, str):
        return setting
    pairs = (pair for entry in setting for pair in entry.items())
    return next((name for glob, name in pairs if fnmatchcase(task.name or "", glob)), None)


def user_labels(settings: VmCloudConfig, candidate: Candidate, *reserved: str) -> dict[str, str]:
    """The labels from the config and the job. None may start with `jobsctl-` or `reserved`."""
    labels = settings.labels | candidate.labels
    if taken := [key for key in labels if key.lower().startswith(("jobsctl-", *reserved))]:
        raise PermanentError(f"the label {taken[0]} is reserved")
    return labels


def allowed_regions(settings: VmCloudConfig, candidate: Candidate) -> set[str] | None:
    """The regions that every setting allows, or None if no setting limits them."""
    proxies = settings.ssh_proxy_command
    limits: dict[str, Sequence[str] | None] = {
        "the region": [candidate.region] if candidate.region else None,
        "`allowed_regions`": settings.allowed_regions,
        "`ssh_proxy_command`": list(proxies) if isinstance(proxies, dict) else None,
        "`image_id`": [region for region in machine_images(candidate) if region],
    }
    given = {name: set(regions) for name, regions in limits.items() if regions}
    if given and not set.intersection(*given.values()):
        raise PermanentError(f"no region satisfies {' and '.join(given)}")
    return set.intersection(*given.values()) if given else None
