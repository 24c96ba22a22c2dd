"""The machine image of a launch, and its disk."""

import re
from dataclasses import dataclass

from jobsctl.aio.single_flight import SingleFlight
from jobsctl.providers.aws.api import Api
from jobsctl.providers.common.catalog_csv import Shape
from jobsctl.providers.errors import PermanentError
from jobsctl.providers.vm.api import Json
from jobsctl.providers.vm.images import (
    UBUNTU_TAG,
    disk_size,
    machine_image,
    machine_images,
    ubuntu_of,
)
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
    for region, name in machine_images(candidate).items():
        if name and not UBUNTU_TAG.fullmatch(name):
            if not _AMI.fullmatch(name):
                raise PermanentError(
                    f"the image {name} is not an AMI id, docker:IMAGE, or a tag from"
                    " skypilot:cpu-ubuntu-2004 to skypilot:gpu-ubuntu-2404"
                )
            if not (region or candidate.region or candidate.zone):
                raise PermanentError(f"{name} exists in one region only; name that in `infra`")


def parameter(gpu: bool, release: str, arm: bool) -> str:
    """Where AWS and Canonical publish the id of their current image."""
    release = f"{release[:2]}.{release[2:]}"
    if gpu:
        image = f"{'arm64' if arm else 'x86_64'}/base-oss-nvidia-driver-gpu-ubuntu-{release}"
        return f"/aws/service/deeplearning/ami/{image}/latest/ami-id"
    kind = f"{'arm64' if arm else 'amd64'}/hvm/ebs-{'gp3' if release >= '24' else 'gp2'}"
    return f"/aws/service/canonical/ubuntu/server/{release}/stable/current/{kind}/ami-id"


@dataclass(frozen=True)
class Images:
    api: Api
    memo: SingleFlight

    async def choose(self, region: str, candidate: Candidate, shape: Shape) -> Json:
        named = machine_image(candidate, region)
        name = parameter(*ubuntu, shape.arm) if (ubuntu := ubuntu_of(named, shape)) else str(named)
        return await self.memo.get(("image", region, name), lambda: self._describe(region, name))

    async def _describe(self, region: str, name: str) -> Json:
        if name.startswith("/"):
            found = await self.api.call("ssm", region, "GetParameter", Name=name)
            name = found["Parameter"]["Value"]
        images = await self.api.pages("ec2", region, "DescribeImages", "Images", ImageIds=[name])
        if not images:
            raise PermanentError(f"there is no image {name} in {region}")
        image: Json = images[0]
        return image


def disks(image: Json, candidate: Candidate, encrypted: bool) -> list[Json]:
    """Every disk goes with the instance, whatever the image says."""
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
