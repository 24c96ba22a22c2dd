"""A bucket in memory, for the controller and the nodes alike."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NoReturn

from jobsctl.errors import JobsctlError
from jobsctl.storage.backends.base import Backend
from jobsctl.storage.bucket import Bucket
from jobsctl.storage.registry import Buckets
from jobsctl.storage.urls import Address


class MemoryBucket(Bucket):
    """A bucket in a dictionary, which can be made to fail."""

    def __init__(self) -> None:
        self.objects: dict[str, bytes] = {}
        self.is_up = True

    async def put(self, key: str, data: bytes | bytearray) -> str:
        (await self._available_objects())[key] = bytes(data)
        return ""

    async def put_stream(self, key: str, data: Path | AsyncIterator[bytes]) -> None:
        whole = data.read_bytes() if isinstance(data, Path) else b"".join([p async for p in data])
        await self.put(key, whole)

    async def read(self, key: str, start: int, length: int | None) -> bytes:
        if (data := await self.get(key)) is None:
            raise JobsctlError(f"There is no {key} in the file store.")
        return data[start:][:length]

    async def get(self, key: str) -> bytes | None:
        return (await self._available_objects()).get(key)

    async def keys(self, folder: str) -> list[str]:
        return [key for key in await self._available_objects() if key.startswith(folder)]

    async def is_intact(self, key: str, etag: str) -> bool:
        return key in await self._available_objects()

    async def delete(self, key: str) -> None:
        (await self._available_objects()).pop(key, None)

    async def _available_objects(self) -> dict[str, bytes]:
        await asyncio.sleep(0)
        if not self.is_up:
            raise JobsctlError("The file store is down.")
        return self.objects


class MemoryBuckets(Buckets):
    """A registry in which every store is the one bucket, whatever its URL."""

    def __init__(self, bucket: MemoryBucket) -> None:
        self._bucket = bucket

    async def open(self, store: str | None) -> Bucket:
        return self._bucket

    async def check(self, store: str) -> None:
        pass

    def backend(self, address: Address) -> Backend:
        return _NoAccount(address)


class _NoAccount(Backend):
    """An account that keeps a simulation from looking for real credentials."""

    async def store(self, prefix: str | None) -> NoReturn:
        raise JobsctlError("A simulated bucket has no real store.")

    async def rclone_settings(self, with_credentials: bool) -> NoReturn:
        raise JobsctlError("A simulated bucket cannot be mounted.")
