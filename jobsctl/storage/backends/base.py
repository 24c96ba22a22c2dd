"""What differs between object stores: how the user signs in, and how a bucket is made."""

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


class Account(ABC):
    """The user's access to one bucket."""

    def __init__(self, address: Address) -> None:
        self.address = address

    @abstractmethod
    async def store(self, prefix: str | None) -> "ObjectStore": ...

    @abstractmethod
    async def rclone_settings(self, with_credentials: bool) -> dict[str, str]:
        """Without them, rclone uses the identity of the node."""

    async def is_temporary(self) -> bool:
        """Whether what it signs may stop working within hours."""
        return False

    def check_signing(self) -> None:  # noqa: B027
        """Raise if these credentials are of a kind that cannot sign URLs."""

    async def create(self) -> None:
        raise NotImplementedError

    async def delete(self) -> None:
        """The bucket is empty, or gone."""
        raise NotImplementedError
