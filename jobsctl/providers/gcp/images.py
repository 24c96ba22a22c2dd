"""Chooses the image of a launch, and configures its boot disk."""

import re

from jobsctl.providers.common.catalog_csv import InstanceType
from jobsctl.providers.common.sdk import Json
from jobsctl.providers.errors import PermanentError
from jobsctl.providers.gcp.api import Api, path_of
from jobsctl.providers.vm.images import UBUNTU_TAG, disk_size, machine_images, resolve_image
from jobsctl.spec import Candidate

_IMAGE = re.compile(r"projects/[a-z][\w.:-]*/global/images/(family/)?[a-z][a-z0-9-]*")
# The older series. The others boot only from Hyperdisk.
_HAS_STANDARD = re.compile(r"(e2|f1|g1|n1|n2d?|c2d?|t2[ad]|m[12]|a2)-")
_HAS_PERSISTENT = re.compile(rf"{_HAS_STANDARD.pattern}|(g2|c3d?|m3|a3-(high|mega|edge)gpu)-")
_HYPERDISK_IOPS = {"high": 7000, "best": 16000, "ultra": 20000}


def check_images(candidate: Candidate) -> None:
    """Raise PermanentError if `image_id` is not valid for GCP."""
    for name in machine_images(candidate).values():
        is_tag = name and UBUNTU_TAG.fullmatch(name) and not name.endswith("2004")
        if name and not is_tag and not _IMAGE.fullmatch(name):
            raise PermanentError(
                f"the image {name} is not projects/PROJECT/global/images/[family/]NAME,"
                " docker:IMAGE, or a tag from skypilot:cpu-ubuntu-2204 to skypilot:gpu-ubuntu-2404"
            )


async def find_image(api: Api, region: str, candidate: Candidate, vm_type: InstanceType) -> Json:
    """Return GCP's description of the image to boot."""
    path = resolve_image(candidate, region, vm_type, _ubuntu_family)
    return await api.cache.get(("image", path), lambda: api.call("GET", path))


def boot_disk(
    image: Json, candidate: Candidate, vm_type: InstanceType, zone: str, labels: Json
) -> Json:
    size = disk_size(candidate, int(image["diskSizeGb"]))
    tier = candidate.disk_tier or "medium"
    kind = _disk_type(vm_type.name, tier)
    disk = {
        "sourceImage": path_of(image["selfLink"]),
        "diskSizeGb": str(size),
        "diskType": f"zones/{zone}/diskTypes/{kind}",
        "labels": labels,
    }
    if kind == "hyperdisk-balanced" and tier in _HYPERDISK_IOPS:
        disk["provisionedIops"] = str(min(_HYPERDISK_IOPS[tier], 500 * size))
    return {"boot": True, "autoDelete": True, "initializeParams": disk}


def _disk_type(machine_type: str, tier: str) -> str:
    if not _HAS_PERSISTENT.match(machine_type):
        return "hyperdisk-balanced"
    if tier == "low" and _HAS_STANDARD.match(machine_type):
        return "pd-standard"
    return "pd-balanced" if tier in ("low", "medium") else "pd-ssd"


def _ubuntu_family(gpu: bool, release: str, arm: bool) -> str:
    if gpu:
        project = "deeplearning-platform-release"
        family = f"common-cu129-ubuntu-{release}-nvidia-580"
    else:
        project = "ubuntu-os-cloud"
        family = f"ubuntu-{release}-lts{'-arm64' if arm else '-amd64' if release >= '24' else ''}"
    return f"projects/{project}/global/images/family/{family}"
