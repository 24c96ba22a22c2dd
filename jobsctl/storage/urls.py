"""Parses the URLs of buckets, in the forms that SkyPilot uses."""

import re
from dataclasses import dataclass, replace
from typing import Self

from jobsctl.errors import InvalidInputError

_BUCKET = r"(?P<bucket>[A-Za-z0-9][A-Za-z0-9._-]*)"
_FORMS = {
    "s3": f"s3://{_BUCKET}",
    "gs": f"gs://{_BUCKET}",
    "r2": f"r2://{_BUCKET}",
    "cos": f"cos://(?P<place>[a-z0-9-]+)/{_BUCKET}",
    "oci": f"oci://{_BUCKET}(?:@(?P<place>[a-z0-9-]+))?",
    "nebius": f"nebius://{_BUCKET}",
    "azure": rf"https://(?P<place>[a-z0-9]+)\.blob\.core\.windows\.net/{_BUCKET}",
}
_EXPECTED = (
    "s3://BUCKET, gs://BUCKET, r2://BUCKET, cos://REGION/BUCKET, oci://BUCKET, nebius://BUCKET"
    " or https://ACCOUNT.blob.core.windows.net/CONTAINER, each with an optional path"
)


def azure_url(account: str, container: str) -> str:
    if not re.fullmatch(r"[a-z0-9]{3,24}", account):
        raise InvalidInputError(f"{account!r} cannot be the name of a storage account.")
    return f"https://{account}.blob.core.windows.net/{container}"


@dataclass(frozen=True)
class Address:
    """A parsed bucket URL, with an optional path inside the bucket."""

    service: str
    root: str  # the bucket's own URL
    bucket: str
    place: str | None  # a region, or Azure's storage account
    path: str

    @classmethod
    def parse(cls, url: str) -> Self:
        for service, form in _FORMS.items():
            if match := re.fullmatch(f"(?P<root>{form})(?:/(?P<path>.*))?", url):
                path = (match["path"] or "").strip("/")
                if path and (not path.isprintable() or {"", ".", ".."} & set(path.split("/"))):
                    raise InvalidInputError(f"{url!r} has a path that no bucket allows.")
                place = match.groupdict().get("place")
                return cls(service, match["root"], match["bucket"], place, path)
        raise InvalidInputError(f"{url!r} is not a bucket that jobsctl can use: {_EXPECTED}.")

    @property
    def url(self) -> str:
        return f"{self.root}/{self.path}" if self.path else self.root

    @property
    def whole(self) -> Self:
        """The URL of the bucket itself."""
        return replace(self, path="")
