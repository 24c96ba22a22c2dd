"""Azure Blob Storage, whose buckets are the containers of a storage account."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from importlib import import_module
from typing import TYPE_CHECKING, Any

from jobsctl.errors import InvalidInputError, JobsctlError
from jobsctl.storage.backends.base import STORE_OPTIONS, Backend

if TYPE_CHECKING:
    from obstore.store import ObjectStore


class AzureBackend(Backend):
    """Access to one container."""

    async def store(self, prefix: str | None) -> "ObjectStore":
        from obstore.store import AzureStore

        account = str(self.address.place)
        return AzureStore(self.address.bucket, prefix=prefix, account_name=account, **STORE_OPTIONS)

    async def rclone_settings(self, with_credentials: bool) -> dict[str, str]:
        settings = {"type": "azureblob", "account": str(self.address.place)}
        if endpoint := os.environ.get("AZURE_STORAGE_ENDPOINT"):
            settings["endpoint"] = endpoint
        if not with_credentials:
            return settings | {"env_auth": "true"}
        if key := os.environ.get("AZURE_STORAGE_ACCOUNT_KEY"):
            return settings | {"key": key}
        raise InvalidInputError("There is no Azure key to send. Set AZURE_STORAGE_ACCOUNT_KEY.")

    async def create(self) -> None:
        async with self._container("create") as container:
            await container.create_container()

    async def delete(self) -> None:
        async with self._container("delete") as container:
            if await container.exists():
                await container.delete_container()

    @asynccontextmanager
    async def _container(self, action: str) -> AsyncIterator[Any]:
        """A client from Azure's SDK, as obstore cannot create or delete a container."""
        try:
            blob = await asyncio.to_thread(import_module, "azure.storage.blob.aio")
            identity = await asyncio.to_thread(import_module, "azure.identity.aio")
        except ImportError:
            advice = "run `pip install '.[azure]'` in jobsctl's clone"
            raise InvalidInputError(f"To {action} {self.address.root}, {advice}.") from None
        from azure.core.exceptions import AzureError

        service = os.environ.get("AZURE_STORAGE_ENDPOINT") or self.address.root.rpartition("/")[0]
        key = os.environ.get("AZURE_STORAGE_ACCOUNT_KEY")
        shared_key = key and {"account_name": self.address.place, "account_key": key}
        try:
            async with (
                nullcontext(shared_key) if key else identity.DefaultAzureCredential() as login,
                blob.ContainerClient(service, self.address.bucket, login, retry_total=0) as client,
            ):
                yield client
        except AzureError as error:
            reason = str(error.message).partition("\n")[0].rstrip(".")
            raise JobsctlError(f"Cannot {action} {self.address.root}: {reason}.") from error
