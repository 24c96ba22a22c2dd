"""What `image_id` and `disk_size` ask for."""

import re

from jobsctl.providers.common.catalog_csv import Shape
from jobsctl.providers.errors import PermanentError
from jobsctl.spec import Candidate

# SkyPilot's names for Ubuntu, with or without NVIDIA's drivers.
UBUNTU_TAG = re.compile(r"skypilot:(?:custom-)?(cpu|gpu)-ubuntu(?:-(2[024]04))?")

_DOCKER = "docker:"
_DEFAULT_RELEASE = "2404"
_DEFAULT_DISK_GIB = 256


def docker_image(candidate: Candidate) -> str | None:
    image = candidate.image_id
    if isinstance(image, dict):
        if "docker" in image:
            return image["docker"].removeprefix(_DOCKER)
        found = {name for name in image.values() if name.startswith(_DOCKER)}
        if len(found) > 1:
            raise PermanentError("`image_id` names more than one Docker image")
        image = next(iter(found), None)
    return image.removeprefix(_DOCKER) if image and image.startswith(_DOCKER) else None


def machine_images(candidate: Candidate) -> dict[str | None, str | None]:
    """By region, the only ones allowed; under None, for any region. None is the default image."""
    image = candidate.image_id
    by_region: dict[str | None, str | None] = {None: None}
    if isinstance(image, str):
        by_region = {None: image}
    elif image:
        by_region = {region: name for region, name in image.items() if region != "docker"}
    return {
        region: None if name and name.startswith(_DOCKER) else name
        for region, name in by_region.items()
    } or {None: None}


def machine_image(candidate: Candidate, region: str) -> str | None:
    images = machine_images(candidate)
    return images.get(region) or images.get(None)


def ubuntu_of(image: str | None, shape: Shape) -> tuple[bool, str] | None:
    """For a tag or the default image: whether it has drivers, and its release, as in "2404"."""
    if tag := UBUNTU_TAG.fullmatch(image or ""):
        return tag[1] == "gpu", tag[2] or _DEFAULT_RELEASE
    return None if image else (bool(shape.accelerator), _DEFAULT_RELEASE)


def disk_size(candidate: Candidate, of_image: int = 0) -> int:
    size = candidate.disk_size or max(_DEFAULT_DISK_GIB, of_image)
    if size < of_image:
        raise PermanentError(f"`disk_size` is {size}, and the image takes {of_image} GB")
    return size
