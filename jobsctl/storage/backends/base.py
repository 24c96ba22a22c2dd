"""The interface of a backend: what differs between object stores."""

from abc import ABC, abstractmethod
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from jobsctl.storage.urls import Address

if TYPE_CHECKING:
    from obstore.store import ObjectStore

STORE_OPTIONS: dict[str, Any] = {
    "client_options": {"allow_http": True, "timeout": timedelta(minutes=10)},
    "retry_config": {"max_retries": 5, "retry_timeout": timedelta(seconds=30)},
}


class Backend(ABC):
    """Access to one bucket with the user's credentials, and how to create and delete it."""

    def __init__(self, address: Address) -> None:
        self.address = address

    @abstractmethod
    async def store(self, prefix: str | None) -> "ObjectStore":
        """Open the bucket, or a prefix of it, with obstore."""

    @abstractmethod
    async def rclone_settings(self, with_credentials: bool) -> dict[str, str]:
        """The settings of an rclone remote. Without credentials, it uses the node's identity."""

    async def is_temporary(self) -> bool:
        """Whether the URLs that it signs may stop working within hours."""
        return False

    def check_signing(self) -> None:  # noqa: B027
        """Raise if these credentials are of a kind that cannot sign URLs."""

    async def create(self) -> None:
        """Create the bucket, as a private one."""
        raise NotImplementedError

    async def delete(self) -> None:
        """Delete the bucket, which is empty or has been deleted already."""
        raise NotImplementedError
