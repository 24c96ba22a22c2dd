"""What each bucket in `file_mounts` comes to: an address, a mode, and flags for rclone."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from jobsctl.errors import InvalidInputError
from jobsctl.providers.azure.config import AzureConfig
from jobsctl.spec import TaskSpec
from jobsctl.spec.job.mounts import Storage, is_url, place_on_node
from jobsctl.storage.urls import Address, azure_url

_SERVICES = {"gcs": "gs", "ibm": "cos"}  # of those values of `store` that differ from their own
_CREATED_IN = {"s3", "gs", "r2", "oci", "nebius"}
_PRESETS = {
    "MODEL_CHECKPOINT": {"transfers": "8", "vfs_read_chunk_size": "32M"},
    "DATASET": {"transfers": "16"},
}


@dataclass(frozen=True)
class BucketMount:
    destination: str
    address: Address
    mode: str = "COPY"
    flags: list[str] = field(default_factory=list)
    is_ours: bool = False  # given by `name`
    persistent: bool = True
    uploads: dict[str, str] = field(default_factory=dict)  # local paths, by their URLs
    remarks: list[str] = field(default_factory=list)


def bucket_mounts(task: TaskSpec) -> list[BucketMount]:
    """Outer ones first."""
    mounts = [
        _resolve(destination, source, AzureConfig.of(task.config).storage_account)
        for destination, source in task.file_mounts.items()
        if destination not in task.local_mounts
    ]
    for mount in mounts:
        inside = f"{place_on_node(mount.destination)}/"
        hidden = (d for d in task.file_mounts if place_on_node(d).startswith(inside))
        if mount.mode != "COPY" and (other := next(hidden, None)):
            raise InvalidInputError(f"{other} cannot be inside the bucket at {mount.destination}.")
    return sorted(mounts, key=lambda mount: place_on_node(mount.destination).count("/"))


def sends_credentials(task: TaskSpec, cloud: str, region: str | None = None) -> bool:
    """Whether `remote_identity` is LOCAL_CREDENTIALS: in that region, or with none, in any."""
    section = task.config.provider_section(cloud)
    by_region = getattr(section, "context_configs", None) or {}
    overrides = [each for name, each in by_region.items() if region in (None, name)]
    identities = [i for each in overrides if (i := getattr(each, "remote_identity", None))]
    if not (identities and region):
        identities.append(getattr(section, "remote_identity", None))
    return any("LOCAL_CREDENTIALS" in _names(each, task.name or "", region) for each in identities)


def _names(identity: object, task_name: str, region: str | None) -> list[object]:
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
    url = (
        _own_url(storage.name, storage.store, azure_account)
        if storage.name
        else str(storage.source)
    )
    if storage.name and _parse(url).path:
        raise InvalidInputError(f"{storage.name!r} cannot be the name of a bucket.")
    address = _parse(f"{url.rstrip('/')}/{storage.bucket_sub_path or ''}")
    uploads = {}
    if isinstance(storage.source, tuple):
        uploads = {f"{address.url}/{posixpath.basename(p)}": p for p in storage.source}
    elif storage.source and not is_url(storage.source):
        uploads = {address.url: storage.source}
    remarks = [f"{remark} at {destination}" for remark in _without_effect(storage, address)]
    return BucketMount(
        destination,
        address,
        storage.mode,
        _flags(storage),
        bool(storage.name),
        storage.persistent,
        uploads,
        remarks,
    )


def _own_url(name: str, store: str | None, azure_account: str | None) -> str:
    if store == "azure" and azure_account:
        return azure_url(azure_account, name)
    if (service := _service(store or "s3")) not in _CREATED_IN:
        advice = "Set `azure.storage_account`, or create" if store == "azure" else "Create"
        raise InvalidInputError(
            f"jobsctl cannot create the bucket {name} in {store}."
            f" {advice} it yourself, and give its URL as the `source`."
        )
    return f"{service}://{name}"


def _service(store: str) -> str:
    return _SERVICES.get(store, store)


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


def _without_effect(storage: Storage, address: Address) -> Iterator[str]:
    if storage.store and _service(storage.store) != address.service:
        yield "`store` has no effect"
    for key in sorted(storage.config.model_fields_set - {storage.mode.lower()}):
        yield f"`config.{key}` has no effect"
    if storage.config.mount.hf_mount_args:
        yield "`hf_mount_args` has no effect"
    if storage.type and storage.mode == "COPY":
        yield "`type` has no effect"
    if not storage.name and not storage.persistent:
        yield "`persistent: false` does not delete the existing bucket"
