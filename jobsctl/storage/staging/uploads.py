"""The controller's side of staging: takes uploads, serves them to nodes, and cleans up."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Collection, Sequence
from sqlite3 import Connection
from typing import TypeVar
from weakref import WeakValueDictionary

from jobsctl.aio.parallel import for_each
from jobsctl.errors import InvalidInputError
from jobsctl.state import staging as queries
from jobsctl.state.database import Database
from jobsctl.storage.bucket import Bucket, OpenBucket
from jobsctl.storage.layout import StagedTree, TreeKind, lay_out, pack_key
from jobsctl.storage.staging.packs import index_pack, pack_name

T = TypeVar("T")
Places = dict[str, Sequence[tuple[str, int, int]]]  # pack key: (digest, offset, size) of contents

GRACE_PERIOD = 24 * 3600  # how long a run that no job uses is kept after its last sign of life


class UploadStore:
    """A run pins each pack in the commit that offers it, so clean-up never races an upload."""

    def __init__(
        self,
        open_bucket: OpenBucket,
        database: Database,
        installation: str,
        now: Callable[[], float],
    ) -> None:
        self._open = open_bucket
        self._database = database
        self._installation = installation
        self._now = now
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def begin(self, trees: Sequence[tuple[TreeKind, str]], store: str | None = None) -> str:
        """Start a run that will have a manifest for each (kind, destination). Returns its id."""
        run_id, now = secrets.token_hex(8), self._now()
        staged = [(tree.destination, tree.manifest) for tree in lay_out(run_id, trees)]
        if len({manifest for _, manifest in staged}) < len(staged):
            raise InvalidInputError("An upload has one workdir at most.")
        await self._database.write(lambda db: queries.add_run(db, run_id, store, staged, now))
        return run_id

    async def locate(self, run_id: str, digests: list[str]) -> Places:
        """Where those of the contents lie that need not be sent."""
        packs = await self._change_run(run_id, lambda db: queries.find_and_pin(db, run_id, digests))
        bucket = await self._bucket_of(run_id)
        intact = await for_each(lambda pack: self._check_pack(bucket, pack), packs)
        return {pack.key: pack.contents for pack, ok in zip(packs, intact, strict=True) if ok}

    async def add_pack(self, run_id: str, name: str, pack: bytearray) -> Places:
        try:
            contents = await asyncio.to_thread(index_pack, pack)
            if pack_name(content.digest for content in contents) != name:
                raise ValueError("its contents fail their checksum")
        except ValueError as error:
            raise InvalidInputError(f"The pack {name} arrived damaged: {error}.") from error
        key = pack_key(self._installation, name)
        async with self._lock(key):
            pack_id, stored = await self._change_run(
                run_id, lambda db: queries.pin_pack(db, run_id, key)
            )
            bucket = await self._bucket_of(run_id)
            # Writing it again would put a pack that other runs rely on at a power cut's mercy.
            if stored is not None and await bucket.is_intact(key, stored):
                etag = stored
            else:
                etag = await bucket.put(key, pack)
            await self._database.write(lambda db: queries.index_pack(db, pack_id, etag, contents))
        return {key: contents}

    async def add_manifest(self, run_id: str, position: int, manifest: bytes) -> None:
        trees = await self._change_run(run_id, lambda db: queries.trees(db, run_id))
        if position >= len(trees) or trees[position].stored:
            raise InvalidInputError(f"The upload {run_id} expects no manifest {position}.")
        await (await self._bucket_of(run_id)).put(trees[position].manifest, manifest)
        await self._change_run(run_id, lambda db: queries.mark_tree_stored(db, run_id, position))

    async def claim(self, run_id: str, store: str | None = None) -> tuple[StagedTree, ...]:
        """The run's trees. It is kept for long enough to store the job that will use it."""
        trees = await self._change_run(run_id, lambda db: queries.trees(db, run_id))
        if not all(tree.stored for tree in trees):
            raise InvalidInputError(f"The upload {run_id} is not finished.")
        if await self._database.read(lambda db: queries.store_of(db, run_id)) != store:
            raise InvalidInputError(f"The upload {run_id} is not in the store that its job needs.")
        return tuple(StagedTree(tree.destination, tree.manifest) for tree in trees)

    async def read(self, run_id: str, key: str, start: int, length: int | None) -> bytes:
        """Serve a node, which is not trusted. No `length` means as much as one piece holds."""
        if not await self.uses(run_id, key):
            raise InvalidInputError(f"{key} is not among the files of this job.")
        return await (await self._bucket_of(run_id)).read(key, start, length)

    async def uses(self, run_id: str, key: str) -> bool:
        return await self._database.read(lambda db: queries.run_uses(db, run_id, key))

    async def distrust(self, run_id: str) -> None:
        """A node found the run's files damaged: have the next upload send those contents anew."""
        await self._database.write(lambda db: queries.unindex_packs_of(db, run_id))

    async def collect(self, in_use: Callable[[], Awaitable[Collection[str]]]) -> None:
        """Delete the runs that are neither in use nor recent, then the packs that no run needs."""
        # Taken first: a run that is claimed after `in_use` has answered is then always recent.
        cutoff = self._now() - GRACE_PERIOD
        keep = await in_use()
        expired = await self._database.write(lambda db: queries.expire_runs(db, cutoff, keep))
        try:
            await for_each(self._delete_run, expired)
        finally:  # one store that is down holds up no other
            await for_each(self._delete_pack, await self._database.read(queries.unpinned_packs))

    async def _bucket_of(self, run_id: str) -> Bucket:
        return await self._open(await self._database.read(lambda db: queries.store_of(db, run_id)))

    async def _change_run(self, run_id: str, change: Callable[[Connection], T]) -> T:
        """Apply the change, and renew the run's grace period, unless the run has expired."""
        now = self._now()
        results = await self._database.write(
            lambda db: [change(db)] if queries.touch_run(db, run_id, now) else []
        )
        if not results:
            raise InvalidInputError(
                f"The staged files {run_id} are unknown or have expired. Submit the job again."
            )
        return results[0]

    async def _check_pack(self, bucket: Bucket, pack: queries.PackRow) -> bool:
        """Someone may have deleted or overwritten it, and then its contents must be sent again."""
        intact = await bucket.is_intact(pack.key, pack.etag)
        if not intact:
            await self._database.write(lambda db: queries.unindex_pack(db, pack.id))
        return intact

    async def _delete_run(self, run_id: str) -> None:
        bucket = await self._bucket_of(run_id)
        for tree in await self._database.read(lambda db: queries.trees(db, run_id)):
            await bucket.delete(tree.manifest)
        await self._database.write(lambda db: queries.delete_run(db, run_id))

    async def _delete_pack(self, pack: tuple[int, str | None, str]) -> None:
        pack_id, store, key = pack
        async with self._lock(key):
            if await self._database.write(lambda db: queries.retire_pack(db, pack_id)):
                await (await self._open(store)).delete(key)
                await self._database.write(lambda db: queries.delete_pack(db, pack_id))

    def _lock(self, key: str) -> asyncio.Lock:
        """Keeps a pack from being written while it is being written or deleted."""
        return self._locks.setdefault(key, asyncio.Lock())
