"""Chooses the AMI of a launch, and configures its disks."""

import re

from jobsctl.providers.aws.api import Api
from jobsctl.providers.common.catalog_csv import InstanceType
from jobsctl.providers.common.sdk import Json
from jobsctl.providers.errors import PermanentError
from jobsctl.providers.vm.images import UBUNTU_TAG, disk_size, machine_images, resolve_image
from jobsctl.spec import Candidate

_AMI = re.compile(r"ami-[0-9a-f]+")
_DISK_TIERS: dict[str, Json] = {
    "low": {"VolumeType": "standard"},
    "medium": {"VolumeType": "gp3"},
    "high": {"VolumeType": "gp3", "Iops": 7000, "Throughput": 440},
    "best": {"VolumeType": "gp3", "Iops": 16000, "Throughput": 1000},
    "ultra": {"VolumeType": "io2", "Iops": 20000},
}


def check_images(candidate: Candidate) -> None:
    """Raise PermanentError if `image_id` is not valid for AWS."""
    for region, name in machine_images(candidate).items():
        if name and not UBUNTU_TAG.fullmatch(name):
            if not _AMI.fullmatch(name):
                raise PermanentError(
                    f"the image {name} is not an AMI id, docker:IMAGE, or a tag from"
                    " skypilot:cpu-ubuntu-2004 to skypilot:gpu-ubuntu-2404"
                )
            if not (region or candidate.region or candidate.zone):
                raise PermanentError(f"{name} exists in one region only; name that in `infra`")


def image_parameter(gpu: bool, release: str, arm: bool) -> str:
    """The SSM parameter in which AWS or Canonical publishes the current image's id."""
    release = f"{release[:2]}.{release[2:]}"
    if gpu:
        image = f"{'arm64' if arm else 'x86_64'}/base-oss-nvidia-driver-gpu-ubuntu-{release}"
        return f"/aws/service/deeplearning/ami/{image}/latest/ami-id"
    kind = f"{'arm64' if arm else 'amd64'}/hvm/ebs-{'gp3' if release >= '24' else 'gp2'}"
    return f"/aws/service/canonical/ubuntu/server/{release}/stable/current/{kind}/ami-id"


async def find_image(api: Api, region: str, candidate: Candidate, vm_type: InstanceType) -> Json:
    """Return EC2's description of the AMI to boot."""
    name = resolve_image(candidate, region, vm_type, image_parameter)
    return await api.cache.get(("image", region, name), lambda: _describe(api, region, name))


async def _describe(api: Api, region: str, name: str) -> Json:
    if name.startswith("/"):
        name = (await api.call("ssm", region, "GetParameter", Name=name))["Parameter"]["Value"]
    if images := await api.describe(region, "Images", ImageIds=[name]):
        return images[0]
    raise PermanentError(f"there is no image {name} in {region}")


def block_devices(image: Json, candidate: Candidate, encrypted: bool) -> list[Json]:
    """Build the block device mappings. Every disk is deleted with the instance."""
    common = {"DeleteOnTermination": True} | ({"Encrypted": True} if encrypted else {})
    sizes = {
        mapping["DeviceName"]: mapping["Ebs"].get("VolumeSize", 0)
        for mapping in image.get("BlockDeviceMappings", ())
        if "Ebs" in mapping
    }
    root_name = image["RootDeviceName"]
    size = disk_size(candidate, sizes.pop(root_name, 0))
    root = {"VolumeSize": size, **_DISK_TIERS[candidate.disk_tier or "medium"], **common}
    if "Iops" in root:  # EBS allows 500 for each GiB, and a quarter of a MiB/s for each of those
        root["Iops"] = min(root["Iops"], max(3000, 500 * size))
        if "Throughput" in root:
            root["Throughput"] = min(root["Throughput"], root["Iops"] // 4)
    return [
        {"DeviceName": root_name, "Ebs": root},
        *({"DeviceName": name, "Ebs": common} for name in sizes),
    ]
