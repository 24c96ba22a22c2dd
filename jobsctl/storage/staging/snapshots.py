"""Reads files as chunks with digests, and caches the digests so that each file is read once."""

import json
import os
import stat
import time
from collections.abc import Generator, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jobsctl.aio.files import atomic_write
from jobsctl.errors import InvalidInputError
from jobsctl.protocol.manifest import CHUNK_SIZE, Manifest, UnpackError, decode_manifest, digest_of
from jobsctl.storage.staging.selection import FileState, Tree, unreadable

_READ_ATTEMPTS = 3
_CACHE_LIFETIME = 30 * 24 * 3600
_SECOND_NS = 10**9

Chunks = Generator[tuple[str, bytes], None, None]


class Snapshot(NamedTuple):
    """A file's state, and the digests of its chunks in that state."""

    state: FileState
    digests: list[str]


class Snapshots:
    """The snapshot of each file in one tree, from the cache or from reading the file."""

    def __init__(self, tree: Tree, cache_dir: Path) -> None:
        self.tree = tree
        self.files: dict[str, Snapshot] = {}
        self._cache = cache_dir / f"digests-1-{digest_of(bytes(tree.source))[:32]}.json"
        self._last_manifest = self._cache.with_suffix(".manifest")
        self._too_recent: set[str] = set()
        self._cache_is_stale = False
        with suppress(OSError, ValueError):  # without a cache, everything is read
            for path, (state, digests) in json.loads(self._cache.read_bytes()).items():
                if tree.files.get(path) == tuple(state):
                    self.files[path] = Snapshot(tree.files[path], digests)

    def read(self, paths: Iterable[str]) -> Chunks:
        """Yield each (digest, chunk) of these files, and note their snapshots."""
        source = str(self.tree.source)
        for path in paths:
            started_ns = time.time_ns()
            snapshot = yield from _read_with_retries(f"{source}/{path}" if path else source)
            if not _was_quiet(snapshot.state, started_ns):
                self._too_recent.add(path)
            self.files[path] = snapshot
            self._cache_is_stale = True

    def save(self) -> None:
        """Write the digests to the cache, except those of files that had only just changed."""
        if not self._cache_is_stale:
            return
        quiet = {path: s for path, s in self.files.copy().items() if path not in self._too_recent}
        _write_cache(self._cache, json.dumps(quiet, separators=(",", ":")).encode())

    def last_manifest(self) -> Manifest | None:
        """The manifest of this tree's previous upload, if the cache has it."""
        with suppress(OSError, UnpackError):
            return decode_manifest("in the cache", self._last_manifest.read_bytes())
        return None

    def save_manifest(self, manifest: bytes) -> None:
        _write_cache(self._last_manifest, manifest)


def _write_cache(path: Path, data: bytes) -> None:
    with suppress(OSError):  # a cache that cannot be written only costs time
        path.parent.mkdir(parents=True, exist_ok=True)
        for old in path.parent.glob("digests-*"):
            if old.stat().st_mtime < time.time() - _CACHE_LIFETIME:
                old.unlink()
        with atomic_write(path, durable=False) as file:
            file.write(data)


def _was_quiet(state: FileState, read_at_ns: int) -> bool:
    """Whether a file's last change was at least a clock tick before it was read.

    An edit in the same tick as the one before it leaves the file's state as it was.
    """
    whole_seconds = state.ctime_ns % _SECOND_NS == 0
    tick_ns = 2 * _SECOND_NS if whole_seconds else _SECOND_NS // 20
    return state.ctime_ns + tick_ns < read_at_ns


def _read_with_retries(path: str) -> Generator[tuple[str, bytes], None, Snapshot]:
    for _ in range(_READ_ATTEMPTS):
        try:
            if snapshot := (yield from _read_once(path)):
                return snapshot
        except OSError as error:
            raise unreadable(path, error) from error
    raise InvalidInputError(
        f"{path} keeps changing while it is read. "
        "Stop what writes to it, or leave it out with a .skyignore."
    )


def _read_once(path: str) -> Generator[tuple[str, bytes], None, Snapshot | None]:
    """Yield a file's chunks, and return its snapshot, or None if it changed meanwhile."""
    # Since it was selected, a link or a pipe may have taken its place.
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        state = FileState.of(os.fstat(descriptor))
        if not stat.S_ISREG(state.mode):
            return None
        digests = []
        remaining = state.size
        while remaining and (chunk := os.read(descriptor, min(remaining, CHUNK_SIZE))):
            if FileState.of(os.fstat(descriptor)) != state:
                return None
            remaining -= len(chunk)
            digests.append(digest_of(chunk))
            yield digests[-1], chunk
        return None if remaining else Snapshot(state, digests)
    finally:
        os.close(descriptor)
