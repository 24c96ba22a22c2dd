"""Finds the user's credentials, in the places where SkyPilot keeps them."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from jobsctl.providers.errors import CredentialsError

SIGN_IN = (
    "run `nebius iam auth-public-key generate --service-account-id ID"
    " --output ~/.nebius/credentials.json`"
)


@dataclass(frozen=True)
class Credentials:
    """A token or a service account's key. They are read for each call, to notice new ones."""

    secret: str = field(repr=False)
    key_file: Path | None = None  # holds the secret, if that is a service account's key

    @classmethod
    def find(cls) -> Self:
        if token := os.environ.get("NEBIUS_IAM_TOKEN", "").strip():
            return cls(token)
        if key := read_saved("credentials.json"):
            return cls(key, _directory() / "credentials.json")
        if saved_token := read_saved("NEBIUS_IAM_TOKEN.txt"):
            return cls(saved_token)
        raise CredentialsError(f"there are no Nebius credentials; {SIGN_IN}")


def read_saved(name: str) -> str | None:
    """Read a file in `~/.nebius`, or return None if there is none."""
    path = _directory() / name
    try:
        return path.read_text().strip()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError) as error:
        raise CredentialsError(f"cannot read {path}: {error}") from None


def _directory() -> Path:
    return Path(os.environ.get("JOBSCTL_NEBIUS_DIRECTORY") or "~/.nebius").expanduser()
