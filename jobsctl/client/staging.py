"""Uploads a job's files to the controller, skipping contents that it already has."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from jobsctl.protocol.manifest import CHUNK_SIZE, Chunk, Manifest
from jobsctl.spec import GitWorkdir, TaskSpec
from jobsctl.spec.job.mounts import is_url
from jobsctl.storage.mounts import bucket_mounts
from jobsctl.storage.staging.packs import MAX_CONTENTS, build_pack, pack_name
from jobsctl.storage.staging.selection import Selection, select_files
from jobsctl.storage.staging.snapshots import Snapshots

if TYPE_CHECKING:
    from jobsctl.client.api import Api

_PARALLEL_PACKS = 4

Progress = Callable[[int, int], None]  # takes the bytes done, and the total


def ignore_progress(done: int, total: int) -> None:
    """A `Progress` callback that does nothing."""


def select_task_files(task: TaskSpec, workdir: Path | None, home: Path) -> Selection:
    """Select the files of the task's workdir and local mounts."""
    sources = task.with_secrets(task.secret_values()).local_mounts.values()
    mounts = dict(zip(task.local_mounts, map(Path, sources), strict=False))
    for mount in bucket_mounts(task):
        mounts |= {url: Path(source) for url, source in mount.uploads.items()}
    selection = select_files(
        workdir, mounts, exclude=home, keep_git=isinstance(task.workdir, GitWorkdir)
    )
    for tree in selection.trees:
        if tree.links and is_url(tree.destination):
            tree.warnings.append(f"The links in {tree.source} are left out: a bucket has none.")
    return selection


async def upload(
    api: "Api", selection: Selection, cache: Path, on_progress: Progress, store: str | None = None
) -> str:
    """Upload the selected files, and return the upload's `run_id`."""
    trees = [{"kind": tree.kind, "destination": tree.destination} for tree in selection.trees]
    response = await api.call("POST", "/v1/uploads", json={"trees": trees, "store": store})
    run_id: str = response["run_id"]
    uploader = _Uploader(api, f"/v1/uploads/{run_id}", selection.size, on_progress)
    for position, tree in enumerate(selection.trees):
        snapshots = await asyncio.to_thread(Snapshots, tree, cache)
        try:
            await uploader.send_contents(snapshots)
        finally:
            await asyncio.to_thread(snapshots.save)
        await uploader.send_manifest(position, snapshots)
    on_progress(selection.size, selection.size)
    return run_id


class _PackBatch(NamedTuple):
    """File contents that fit into one pack, by digest."""

    contents: dict[str, bytes]
    bytes_read: int  # duplicates included


class _Uploader:
    """The state of one upload: where each content is stored, and the progress so far."""

    def __init__(self, api: "Api", url: str, total: int, on_progress: Progress) -> None:
        self._api = api
        self._url = url
        self._done = 0
        self._total = total
        self._on_progress = on_progress
        self._locations: dict[str, tuple[str, int, int]] = {}  # digest: pack, offset, size

    async def send_contents(self, snapshots: Snapshots) -> None:
        if earlier := await asyncio.to_thread(snapshots.last_manifest):
            await self._reuse(earlier, {d for f in snapshots.files.values() for d in f.digests})
        await self._locate([d for file in snapshots.files.values() for d in file.digests])
        unsent = dict(snapshots.tree.files)
        skipped = 0
        for path, snapshot in snapshots.files.items():
            if all(map(self._locations.__contains__, snapshot.digests)):
                skipped += unsent.pop(path).size
        self._advance(skipped)
        if unsent:
            await self._send_all(_batches(snapshots.read(unsent)))

    async def send_manifest(self, position: int, snapshots: Snapshots) -> None:
        manifest = await asyncio.to_thread(lambda: self._manifest(snapshots).encode())
        await self._api.call("PUT", f"{self._url}/manifests/{position}", data=[manifest])
        await asyncio.to_thread(snapshots.save_manifest, manifest)

    async def _reuse(self, earlier: Manifest, wanted: set[str]) -> None:
        """Locate the contents of the last upload with one query for each pack.

        A pack's name fixes its contents, so if one of them is still there, the others are too.
        """
        packs: dict[str, list[tuple[str, int, int]]] = {pack: [] for pack in earlier.packs}
        for _, _, _, chunks in earlier.files:
            for digest, pack, offset, size in chunks:
                if digest in wanted:
                    packs[earlier.packs[pack]].append((digest, offset, size))
        await self._locate(contents[0][0] for contents in packs.values() if contents)
        found = {pack for pack, _, _ in self._locations.values()}
        self._record({pack: contents for pack, contents in packs.items() if pack in found})

    async def _send_all(self, batches: Iterator[_PackBatch]) -> None:
        """Read the next batch while earlier ones are on their way."""
        semaphore = asyncio.Semaphore(_PARALLEL_PACKS)
        try:
            async with asyncio.TaskGroup() as sending:
                while batch := await asyncio.to_thread(next, batches, None):
                    await semaphore.acquire()
                    task = sending.create_task(self._send(batch))
                    task.add_done_callback(lambda _: semaphore.release())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def _send(self, batch: _PackBatch) -> None:
        await self._locate(batch.contents)
        missing = {d: content for d, content in batch.contents.items() if d not in self._locations}
        if missing:
            url = f"{self._url}/packs/{pack_name(missing)}"
            self._record(await self._api.call("PUT", url, data=build_pack(missing.values())))
        self._advance(batch.bytes_read)

    async def _locate(self, digests: Iterable[str]) -> None:
        unknown = [digest for digest in digests if digest not in self._locations]
        for start in range(0, len(unknown), MAX_CONTENTS):
            body = {"digests": unknown[start : start + MAX_CONTENTS]}
            self._record(await self._api.call("POST", f"{self._url}/locate", json=body))

    def _record(self, packs: Mapping[str, Sequence[tuple[str, int, int]]]) -> None:
        for pack, contents in packs.items():
            for digest, offset, size in contents:
                self._locations[digest] = pack, offset, size

    def _advance(self, size: int) -> None:
        self._done = min(self._done + size, self._total)  # a file may have grown
        self._on_progress(self._done, self._total)

    def _manifest(self, snapshots: Snapshots) -> Manifest:
        packs: dict[str, int] = {}

        def chunk(digest: str) -> Chunk:
            pack, offset, size = self._locations[digest]
            return digest, packs.setdefault(pack, len(packs)), offset, size

        files = [
            (path, state.mode & 0o777, state.mtime_ns, tuple(map(chunk, digests)))
            for path, (state, digests) in snapshots.files.items()
        ]
        return Manifest(list(packs), snapshots.tree.directories, files, snapshots.tree.links)


def _batches(chunks: Iterable[tuple[str, bytes]]) -> Iterator[_PackBatch]:
    """Gather chunks into batches that each fit a pack."""
    contents: dict[str, bytes] = {}
    size = 0
    for digest, chunk in chunks:
        if size + len(chunk) > CHUNK_SIZE or len(contents) == MAX_CONTENTS:
            yield _PackBatch(contents, size)
            contents, size = {}, 0
        contents[digest] = chunk
        size += len(chunk)
    if contents:
        yield _PackBatch(contents, size)
