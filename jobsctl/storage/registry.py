"""Opens stores by their URLs, and creates and deletes the installation's own buckets."""

from collections.abc import Callable
from pathlib import Path

from jobsctl.aio.parallel import for_each
from jobsctl.errors import InvalidInputError
from jobsctl.providers.azure.config import AzureConfig
from jobsctl.spec import Config
from jobsctl.storage.backends.azure import AzureBackend
from jobsctl.storage.backends.base import Backend
from jobsctl.storage.backends.gcs import GcsBackend
from jobsctl.storage.backends.s3 import S3Backend
from jobsctl.storage.bucket import Bucket, directory_store, storage_errors
from jobsctl.storage.layout import OWNER_MARK
from jobsctl.storage.urls import Address, azure_url

_BACKENDS: dict[str, Callable[[Address], Backend]] = {"gs": GcsBackend, "azure": AzureBackend}
_SCHEMES = {"aws": "s3", "gcp": "gs", "nebius": "nebius"}


def private_bucket(name: str, cloud: str, config: Config) -> str:
    """The URL of the installation's own bucket, for a job on that cloud."""
    if cloud == "azure" and (account := AzureConfig.of(config).storage_account):
        return azure_url(account, name)
    if cloud == "azure":
        raise InvalidInputError("With `azure.storage_account`, jobsctl would create one.")
    if cloud not in _SCHEMES:
        raise InvalidInputError("jobsctl cannot create one there.")
    return f"{_SCHEMES[cloud]}://{name}"


class Buckets:
    """The open buckets. It deletes only those that this installation created."""

    def __init__(self, directory: Path, installation: str) -> None:
        self._installation = installation
        self._directory = directory
        self._opened: dict[str | None, Bucket] = {}
        self._backends: dict[Address, Backend] = {}

    def backend(self, address: Address) -> Backend:
        """The backend that has the credentials for a bucket."""
        kind = _BACKENDS.get(address.service, S3Backend)
        return self._backends.setdefault(address.whole, kind(address.whole))

    async def open(self, store: str | None) -> Bucket:
        """Open a store by its URL. None is the directory in the home."""
        if store in self._opened:
            return self._opened[store]
        if store is None:
            self._opened[store] = Bucket(directory_store(self._directory))
        else:
            address = Address.parse(store)
            with storage_errors(f"open {store}"):
                opened = await self.backend(address).store(address.path or None)
            self._opened[store] = Bucket(opened, address.url)
        return self._opened[store]

    async def check(self, store: str) -> None:
        """Raise unless the store exists and its URLs can be signed. This writes nothing."""
        self.backend(Address.parse(store)).check_signing()
        bucket = await self.open(store)
        if not await bucket.exists():
            raise InvalidInputError(f"The bucket of {store} does not exist. Create it first.")
        await bucket.sign("GET", [OWNER_MARK])

    async def is_missing(self, address: Address) -> bool:
        """Whether a bucket of our own has yet to be created. Raises if it is someone else's."""
        if not await (await self.open(address.root)).exists():
            return True
        if not await self._is_ours(address):
            raise InvalidInputError(
                f"{address.root} exists, and this installation did not create it."
                f" To use it, write `source: {address.root}` in place of its `name`."
            )
        return False

    async def provide(self, address: Address) -> None:
        """Create a bucket of our own, unless it exists. Calls for one bucket must not overlap."""
        if await self.is_missing(address):
            await self.backend(address).create()
            # What was opened while the bucket did not exist may have another region.
            for url in [u for u in self._opened if u and Address.parse(u).root == address.root]:
                del self._opened[url]
            await (await self.open(address.root)).put(OWNER_MARK, self._marker(address))

    async def destroy(self, address: Address) -> None:
        """Delete what is under the path, or with none the bucket itself, if that is ours."""
        if not await self._is_ours(address):
            return
        bucket = await self.open(address.url)
        await for_each(bucket.delete, set(await bucket.keys("")) - {OWNER_MARK})
        if not address.path:
            await bucket.delete(OWNER_MARK)
            try:
                await self.backend(address).delete()
            except BaseException:
                await bucket.put(OWNER_MARK, self._marker(address))  # for the next try
                raise

    async def _is_ours(self, address: Address) -> bool:
        """Whether the bucket has our marker, which one recreated under the same name lacks."""
        return await (await self.open(address.root)).get(OWNER_MARK) == self._marker(address)

    def _marker(self, address: Address) -> bytes:
        return f"jobsctl {self._installation} created {address.root}\n".encode()
