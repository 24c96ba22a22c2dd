"""The models of a task's workdir, file mounts, buckets and volumes."""

import posixpath
import re
from collections.abc import Iterator
from typing import Annotated

from pydantic import AfterValidator, Field

from jobsctl.spec.base.errors import Problem
from jobsctl.spec.base.field_types import (
    Count,
    FreeFormMap,
    Labels,
    Name,
    PositiveCount,
    ScalarOrList,
    ScalarOrMap,
    Text,
    Texts,
    by_shape,
    choice,
    require,
)
from jobsctl.spec.base.section import Section
from jobsctl.spec.base.units import parse_gib
from jobsctl.spec.job.machine import DiskOptions

REMOTE_WORKDIR = "~/sky_workdir"

_STORES = "s3 gcs azure r2 ibm oci nebius coreweave vastdata hf volume"
_PRESETS = ("MODEL_CHECKPOINT_RO", "MODEL_CHECKPOINT_RW", "DATASET_RO", "DATASET_RW")


def is_url(source: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", source) is not None


def _is_local(path: str) -> bool:
    return not is_url(path) and not path.startswith("git@")


GitArgument = Annotated[Name, require(lambda text: text[0] != "-", "cannot start with '-'")]
_IS_LOCAL = require(_is_local, "expected a local directory; a git repository goes in `{url: ...}`")


class GitWorkdir(Section):
    """A repository to check out, at a branch, tag or commit."""

    url: GitArgument
    ref: GitArgument | None = None


class MountOptions(Section):
    """`config.mount`: the options of a bucket with `mode: MOUNT`."""

    read_only: bool = False
    hf_mount_args: Texts = ()


class CachedMountOptions(Section):
    """`config.mount_cached`: rclone's options for a bucket with `mode: MOUNT_CACHED`."""

    read_only: bool = False
    transfers: PositiveCount | None = None
    buffer_size: Text | None = None
    vfs_cache_max_size: Text | None = None
    vfs_cache_max_age: Text | None = None
    vfs_read_ahead: Text | None = None
    vfs_read_chunk_size: Text | None = None
    vfs_read_chunk_streams: Count | None = None
    vfs_write_back: Text | None = None


class StorageOptions(DiskOptions):
    """The `config` of a bucket in `file_mounts`."""

    mount: MountOptions = Field(default_factory=MountOptions.empty)
    mount_cached: CachedMountOptions = Field(default_factory=CachedMountOptions.empty)


StorageSource = Annotated[
    ScalarOrList[Name, tuple[Name, ...]],
    by_shape("a bucket URL, a local directory or a list of local paths"),
]


class Storage(Section):
    """A bucket to attach: an existing one, or one made for the job and perhaps filled."""

    has_internal_keys = True

    name: Name | None = None
    source: StorageSource | None = None
    store: Annotated[str, choice(*_STORES.split(), or_variable=True)] | None = None
    mode: Annotated[str, choice("MOUNT", "COPY", "MOUNT_CACHED", or_variable=True)] = "MOUNT"
    persistent: bool = True
    type: Annotated[str, choice(*_PRESETS, or_variable=True)] | None = None
    config: StorageOptions = Field(default_factory=StorageOptions.empty)
    bucket_sub_path: Name | None = Field(None, alias="_bucket_sub_path")

    def conflicts(self) -> Iterator[Problem]:
        source = self.source
        if isinstance(source, str) and is_url(source):
            if self.name:
                yield Problem(("name",), "cannot be given when source is an existing bucket")
        elif not self.name and not (isinstance(source, str) and "$" in source):
            yield Problem((), "needs a bucket's name, or a bucket URL as its source")
        if isinstance(source, tuple):
            names = [posixpath.basename(path.rstrip("/")) for path in source]
            if any(map(is_url, source)):
                yield Problem(("source",), "a list holds only local paths")
            elif len(set(names)) < len(names):
                yield Problem(("source",), "two paths end in the same name, and would collide")


def _size_or_variable(size: str) -> str:
    if "$" not in size:
        parse_gib(size)  # raises with its own message
    return size


class Volume(Section):
    """An existing volume, one made for the job, or a directory of the host."""

    name: Name | None = None
    sub_path: Name | None = None
    size: Annotated[Text, AfterValidator(_size_or_variable)] | None = None
    type: Name | None = None
    infra: Name | None = None
    use_existing: bool | None = None
    labels: Labels = Field(default_factory=dict)
    config: FreeFormMap = Field(default_factory=dict)
    host_path: Name | None = None
    mode: Annotated[str, choice("ro", "rw", or_variable=True)] | None = None

    def conflicts(self) -> Iterator[Problem]:
        if not (self.name or self.size or self.host_path):
            yield Problem((), "needs a name, a size or a host_path")


Workdir = Annotated[
    ScalarOrMap[Annotated[Name, _IS_LOCAL], GitWorkdir],
    by_shape("a directory, or a map with url and ref"),
]
FileMount = Annotated[
    ScalarOrMap[Name, Storage],
    by_shape("a local path, a bucket URL or a storage map"),
]
VolumeMount = Annotated[ScalarOrMap[Name, Volume], by_shape("a volume's name or a map")]


def mount_conflicts(mounts: dict[str, str | Storage], has_workdir: bool) -> Iterator[Problem]:
    """The problems with the destinations in `file_mounts`."""
    seen: dict[str, str] = {}
    for destination, source in mounts.items():
        path = path_on_node(destination)
        if is_url(destination):
            yield Problem((destination,), "the key is the path on the node, and cannot be a URL")
        elif has_workdir and path == REMOTE_WORKDIR:
            yield Problem((destination,), "is where workdir goes; mount at a path inside it")
        elif (first := seen.setdefault(path, destination)) != destination:
            yield Problem((destination,), f"is the same path as {first}")
        if isinstance(source, str) and (
            destination.endswith("/") or (source.endswith("/") and not is_url(source))
        ):
            message = "remove the trailing '/'; to copy a file, give its full path on both sides"
            yield Problem((destination,), message)


def path_on_node(destination: str) -> str:
    """The normalized path on the node. A relative destination is inside the workdir."""
    if not destination.startswith(("/", "~", "$")):
        destination = f"{REMOTE_WORKDIR}/{destination}"
    return posixpath.normpath(destination)
