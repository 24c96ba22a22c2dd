"""Resolves each bucket in `file_mounts` to a URL, a mode, and flags for rclone."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from jobsctl.errors import InvalidInputError
from jobsctl.providers.azure.config import AzureConfig
from jobsctl.spec import TaskSpec
from jobsctl.spec.job.mounts import Storage, is_url, path_on_node
from jobsctl.storage.urls import Address, azure_url

_SERVICES = {"gcs": "gs", "ibm": "cos"}  # the values of `store` that differ from the URL's scheme
_CAN_CREATE = {"s3", "gs", "r2", "oci", "nebius"}
_PRESETS = {
    "MODEL_CHECKPOINT": {"transfers": "8", "vfs_read_chunk_size": "32M"},
    "DATASET": {"transfers": "16"},
}


@dataclass(frozen=True)
class BucketMount:
    """A bucket to copy or mount at a path on the node."""

    destination: str
    address: Address
    mode: str = "COPY"
    flags: list[str] = field(default_factory=list)
    is_ours: bool = False  # given by `name`
    persistent: bool = True
    uploads: dict[str, str] = field(default_factory=dict)  # local paths, by their URLs
    warnings: list[str] = field(default_factory=list)


def bucket_mounts(task: TaskSpec) -> list[BucketMount]:
    """A task's bucket mounts, each after any that it is nested in."""
    mounts = [
        _resolve(destination, source, AzureConfig.of(task.config).storage_account)
        for destination, source in task.file_mounts.items()
        if destination not in task.local_mounts
    ]
    for mount in mounts:
        inside = f"{path_on_node(mount.destination)}/"
        hidden = (d for d in task.file_mounts if path_on_node(d).startswith(inside))
        if mount.mode != "COPY" and (other := next(hidden, None)):
            raise InvalidInputError(f"{other} cannot be inside the bucket at {mount.destination}.")
    return sorted(mounts, key=lambda mount: path_on_node(mount.destination).count("/"))


def sends_credentials(task: TaskSpec, cloud: str, region: str | None = None) -> bool:
    """Whether `remote_identity` is LOCAL_CREDENTIALS: in that region, or with none, in any."""
    section = task.config.provider_section(cloud)
    by_region = getattr(section, "context_configs", None) or {}
    overrides = [each for name, each in by_region.items() if region in (None, name)]
    identities = [i for each in overrides if (i := getattr(each, "remote_identity", None))]
    if not (identities and region):
        identities.append(getattr(section, "remote_identity", None))
    return any(
        "LOCAL_CREDENTIALS" in _identities(each, task.name or "", region) for each in identities
    )


def _identities(identity: object, task_name: str, region: str | None) -> list[object]:
    if isinstance(identity, tuple):
        pairs = (pair for entry in identity for pair in entry.items())
        return [name for glob, name in pairs if fnmatchcase(task_name, glob)][:1]
    if isinstance(identity, dict) and region:
        return [name for glob, name in identity.items() if fnmatchcase(region, glob)][:1]
    return list(identity.values()) if isinstance(identity, dict) else [identity]


def _resolve(destination: str, storage: str | Storage, azure_account: str | None) -> BucketMount:
    if isinstance(storage, str):
        return BucketMount(destination, _parse(storage))
    if storage.mode not in ("COPY", "MOUNT", "MOUNT_CACHED"):
        raise InvalidInputError(f"The mode of {destination} cannot come from a secret.")
    url = str(storage.source)
    if storage.name:
        url = _own_url(storage.name, storage.store or "s3", azure_account)
        if _parse(url).path:
            raise InvalidInputError(f"{storage.name!r} cannot be the name of a bucket.")
    address = _parse(f"{url.rstrip('/')}/{storage.bucket_sub_path or ''}")
    uploads = {}
    if isinstance(storage.source, tuple):
        uploads = {f"{address.url}/{posixpath.basename(p)}": p for p in storage.source}
    elif storage.source and not is_url(storage.source):
        uploads = {address.url: storage.source}
    return BucketMount(
        destination,
        address,
        storage.mode,
        _flags(storage),
        is_ours=bool(storage.name),
        persistent=storage.persistent,
        uploads=uploads,
        warnings=[f"{warning} at {destination}" for warning in _warnings(storage, address)],
    )


def _own_url(name: str, store: str, azure_account: str | None) -> str:
    if store == "azure" and azure_account:
        return azure_url(azure_account, name)
    if (service := _SERVICES.get(store, store)) not in _CAN_CREATE:
        advice = "Set `azure.storage_account`, or create" if store == "azure" else "Create"
        raise InvalidInputError(
            f"jobsctl cannot create the bucket {name} in {store}."
            f" {advice} it yourself, and give its URL as the `source`."
        )
    return f"{service}://{name}"


def _parse(url: str) -> Address:
    if "$" in url:
        raise InvalidInputError(f"{url} has a variable that is not in `envs`.")
    return Address.parse(url)


def _flags(storage: Storage) -> list[str]:
    if storage.mode == "COPY":
        return []
    purpose, _, access = (storage.type or "").rpartition("_")
    options: dict[str, object] = {"read_only": access == "RO", **_PRESETS.get(purpose, {})}
    if storage.mode == "MOUNT":
        options |= {"vfs_cache_mode": "writes", "vfs_write_back": "0s", "vfs_cache_max_age": "1m"}
        given = storage.config.mount.model_dump(exclude_unset=True, include={"read_only"})
    else:
        options |= {"vfs_cache_mode": "full", "vfs_cache_max_size": "10G"}
        given = storage.config.mount_cached.model_dump(exclude_unset=True, exclude_none=True)
    return [f"--{name.replace('_', '-')}={value}" for name, value in (options | given).items()]


def _warnings(storage: Storage, address: Address) -> Iterator[str]:
    if storage.store and _SERVICES.get(storage.store, storage.store) != address.service:
        yield "`store` has no effect"
    for key in sorted(storage.config.model_fields_set - {storage.mode.lower()}):
        yield f"`config.{key}` has no effect"
    if storage.config.mount.hf_mount_args:
        yield "`hf_mount_args` has no effect"
    if storage.type and storage.mode == "COPY":
        yield "`type` has no effect"
    if not storage.name and not storage.persistent:
        yield "`persistent: false` does not delete the existing bucket"
