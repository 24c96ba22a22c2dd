"""Parses `infra`, and the `cloud`, `region` and `zone` that it stands for."""

import re
from typing import Annotated

from pydantic import AfterValidator

from jobsctl.spec.base.field_types import Name

PLACE_KEYS = ("cloud", "region", "zone")
ANYWHERE = "*"

# What follows these is a name of the user's own, which may hold slashes.
_NAMED_PLACES = frozenset({"kubernetes", "ssh"})
_LOWER_CASE_PLACES = frozenset({"aws", "azure", "gcp", "nebius"})


def _cloud_name(text: str) -> str:
    name = text.strip().lower()
    if not re.fullmatch(r"\*|\w[\w.-]*", name):
        hint = "; a region goes in `infra: CLOUD/REGION`" if "/" in name else ""
        raise ValueError(f"{text!r} is not the name of a cloud{hint}")
    return "kubernetes" if name == "k8s" else name


def split_infra(infra: str) -> dict[str, str]:
    """The cloud, region and zone, as far as `infra` gives them."""
    cloud, _, rest = infra.strip().strip("/").partition("/")
    cloud = _cloud_name(cloud)
    parts = [cloud]
    if rest:
        parts += [rest] if cloud in _NAMED_PLACES else [part.strip() for part in rest.split("/")]
    if len(parts) > len(PLACE_KEYS) or not all(parts):
        raise ValueError(f"expected CLOUD, CLOUD/REGION or CLOUD/REGION/ZONE, not {infra!r}")
    return dict(zip(PLACE_KEYS, parts, strict=False))


def narrowing_parts(place: dict[str, str]) -> dict[str, str]:
    """The parts of a place that are not wildcards, in the letter case that the cloud uses."""
    fold = place.get("cloud") in _LOWER_CASE_PLACES
    return {key: part.lower() if fold else part for key, part in place.items() if part != ANYWHERE}


Cloud = Annotated[Name, AfterValidator(_cloud_name)]
Infra = Annotated[Name, AfterValidator(lambda infra: "/".join(split_infra(infra).values()))]
