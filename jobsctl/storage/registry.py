"""Opens stores by their URLs. Makes buckets of our own, which are the only ones it deletes."""

from collections.abc import Callable
from pathlib import Path

from jobsctl.aio.parallel import for_each
from jobsctl.errors import InvalidInputError
from jobsctl.providers.azure.config import AzureConfig
from jobsctl.spec import Config
from jobsctl.storage.backends.azure import AzureAccount
from jobsctl.storage.backends.base import Account
from jobsctl.storage.backends.gcs import GoogleAccount
from jobsctl.storage.backends.s3 import S3Account
from jobsctl.storage.bucket import Bucket, directory_store, explained
from jobsctl.storage.layout import OWNER_MARK
from jobsctl.storage.urls import Address, azure_url

_ACCOUNTS: dict[str, Callable[[Address], Account]] = {"gs": GoogleAccount, "azure": AzureAccount}
_SCHEMES = {"aws": "s3", "gcp": "gs", "nebius": "nebius"}


def private_bucket(name: str, cloud: str, config: Config) -> str:
    """Where the installation's own bucket goes, for a job on that cloud."""
    if cloud == "azure" and (account := AzureConfig.of(config).storage_account):
        return azure_url(account, name)
    if cloud == "azure":
        raise InvalidInputError("With `azure.storage_account`, jobsctl would make one.")
    if cloud not in _SCHEMES:
        raise InvalidInputError("jobsctl cannot make one there.")
    return f"{_SCHEMES[cloud]}://{name}"


class Buckets:
    def __init__(self, directory: Path, installation: str) -> None:
        self._installation = installation
        self._directory = directory
        self._opened: dict[str | None, Bucket] = {}
        self._accounts: dict[Address, Account] = {}

    def account(self, address: Address) -> Account:
        kind = _ACCOUNTS.get(address.service, S3Account)
        return self._accounts.setdefault(address.whole, kind(address.whole))

    async def open(self, store: str | None) -> Bucket:
        if store in self._opened:
            return self._opened[store]
        if store is None:
            self._opened[store] = Bucket(directory_store(self._directory))
        else:
            address = Address.parse(store)
            with explained(f"open {store}"):
                opened = await self.account(address).store(address.path or None)
            self._opened[store] = Bucket(opened, address.url)
        return self._opened[store]

    async def check(self, store: str) -> None:
        """Writes nothing."""
        self.account(Address.parse(store)).check_signing()
        bucket = await self.open(store)
        if not await bucket.exists():
            raise InvalidInputError(f"The bucket of {store} does not exist. Create it first.")
        await bucket.sign("GET", [OWNER_MARK])

    async def is_missing(self, address: Address) -> bool:
        """For a bucket that is to be ours. It raises if that is somebody else's."""
        if not await (await self.open(address.root)).exists():
            return True
        if not await self._is_ours(address):
            raise InvalidInputError(
                f"{address.root} exists, and this installation did not create it."
                f" To use it, write `source: {address.root}` in place of its `name`."
            )
        return False

    async def provide(self, address: Address) -> None:
        """Make a bucket of our own, unless it is there. Calls for one bucket must not overlap."""
        if await self.is_missing(address):
            await self.account(address).create()
            self._forget(address)
            await (await self.open(address.root)).put(OWNER_MARK, self._mark(address))

    async def destroy(self, address: Address) -> None:
        """Delete what is under the path, or with none the bucket itself, if that is ours."""
        if not await self._is_ours(address):
            return
        bucket = await self.open(address.url)
        await for_each(bucket.delete, set(await bucket.keys("")) - {OWNER_MARK})
        if not address.path:
            await bucket.delete(OWNER_MARK)
            try:
                await self.account(address).delete()
            except BaseException:
                await bucket.put(OWNER_MARK, self._mark(address))  # for the next try
                raise

    async def _is_ours(self, address: Address) -> bool:
        """The mark is in the bucket, so one that was made anew under the same name lacks it."""
        return await (await self.open(address.root)).get(OWNER_MARK) == self._mark(address)

    def _mark(self, address: Address) -> bytes:
        return f"jobsctl {self._installation} created {address.root}\n".encode()

    def _forget(self, address: Address) -> None:
        """What was opened while the bucket did not exist may have another region."""
        for url in [url for url in self._opened if url]:
            if Address.parse(url).root == address.root:
                del self._opened[url]
