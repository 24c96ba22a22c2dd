"""Chooses the image of a launch, and configures its OS disk."""

import re

from jobsctl.providers.common.catalog_csv import InstanceType
from jobsctl.providers.common.sdk import Json
from jobsctl.providers.errors import PermanentError
from jobsctl.providers.vm.images import UBUNTU_TAG, disk_size, machine_images, resolve_image
from jobsctl.spec import Candidate

# Offer, its SKU for x86, and its SKU for Arm.
_UBUNTU = {
    "2004": ("0001-com-ubuntu-server-focal", "20_04-lts-gen2", "20_04-lts-arm64"),
    "2204": ("0001-com-ubuntu-server-jammy", "22_04-lts-gen2", "22_04-lts-arm64"),
    "2404": ("ubuntu-24_04-lts", "server", "server-arm64"),
}
_ID_FIELDS = {
    "/subscriptions/": "id",
    "/communitygalleries/": "communityGalleryImageId",
    "/sharedgalleries/": "sharedGalleryImageId",
}
_DISK_TIERS = {
    "low": "Standard_LRS",
    "medium": "StandardSSD_LRS",
    "high": "Premium_LRS",
    "best": "Premium_LRS",
}


def check_storage(candidate: Candidate) -> None:
    """Raise PermanentError if `image_id` or `disk_tier` is not valid for Azure."""
    if candidate.disk_tier == "ultra":
        raise PermanentError("Azure cannot boot from an Ultra disk; use `disk_tier: best`")
    for name in filter(None, machine_images(candidate).values()):
        if not UBUNTU_TAG.fullmatch(name):
            _reference(name)


def storage_profile(region: str, candidate: Candidate, vm_type: InstanceType) -> Json:
    return {
        "imageReference": _reference(resolve_image(candidate, region, vm_type, _ubuntu_urn)),
        "osDisk": {
            "createOption": "FromImage",
            "deleteOption": "Delete",
            "diskSizeGB": disk_size(candidate),
            "managedDisk": {"storageAccountType": _DISK_TIERS[candidate.disk_tier or "medium"]},
        },
    }


def _ubuntu_urn(gpu: bool, release: str, arm: bool) -> str:
    if gpu:
        return f"microsoft-dsvm:ubuntu-hpc:{release}:latest"
    offer, *skus = _UBUNTU[release]
    return f"Canonical:{offer}:{skus[arm]}:latest"


def _reference(name: str) -> Json:
    for start, field in _ID_FIELDS.items():
        if name.lower().startswith(start):
            return {field: name}
    if not re.fullmatch(r"[^:]+(:[^:]+){3}", name):
        raise PermanentError(
            f"the image {name} is not PUBLISHER:OFFER:SKU:VERSION, an image's id, docker:IMAGE,"
            " or a tag from skypilot:cpu-ubuntu-2004 to skypilot:gpu-ubuntu-2404"
        )
    return dict(zip(("publisher", "offer", "sku", "version"), name.split(":"), strict=True))
