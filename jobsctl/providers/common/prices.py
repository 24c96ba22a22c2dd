"""Where price tables come from: a file that the user names, or the cloud by way of a cache."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from jobsctl.aio.tasks import Supervisor
from jobsctl.providers.base import Context
from jobsctl.providers.common.catalog import Catalog
from jobsctl.providers.common.catalog_csv import Row, read_csv, write_csv
from jobsctl.providers.errors import PermanentError, describe
from jobsctl.providers.vm.records import replace_file

log = logging.getLogger(__name__)

_FRESH_SECONDS = 3600
_RETRY_SECONDS = 60
_FETCH_SECONDS = 40

Fetch = Callable[[], Awaitable[Sequence[Row]]]


@dataclass
class _Entry:
    catalog: Catalog | None = None
    due: float = 0
    refresh: asyncio.Task[None] | None = None
    error: Exception | None = None


class PriceBook:
    def __init__(self, cloud: str, context: Context, background: Supervisor) -> None:
        self._cloud = cloud
        self._now = context.clock.now
        self._directory = context.home.cache / "prices" / cloud
        self._background = background
        self._entries: dict[str, _Entry] = {}
        self._files: dict[Path, tuple[float, Catalog]] = {}

    async def of_file(self, path: Path) -> Catalog:
        try:
            changed = path.stat().st_mtime
            if path not in self._files or self._files[path][0] != changed:
                self._files[path] = changed, await asyncio.to_thread(self._read, path)
        except (OSError, ValueError) as error:
            raise PermanentError(f"cannot read the price table {path}: {error}") from None
        return self._files[path][1]

    async def fetched(self, region: str, instance_type: str | None, fetch: Fetch) -> Catalog:
        """A region's table of the usual types, or of one other.

        Only the first call waits for the cloud. An old table serves while it is renewed.
        """
        name = f"{region}_{instance_type}" if instance_type else region
        if name not in self._entries:
            self._entries[name] = self._from_cache(name)
        entry = self._entries[name]
        if self._now() >= entry.due:
            entry.due = self._now() + _RETRY_SECONDS
            entry.refresh = self._background.start(self._refresh(name, entry, fetch))
        if entry.refresh and not entry.catalog and not entry.error:
            await asyncio.shield(entry.refresh)
        if entry.catalog:
            return entry.catalog
        assert entry.error
        raise entry.error.with_traceback(None)

    def cached_regions(self) -> set[str]:
        return {path.stem.partition("_")[0] for path in self._directory.glob("*.csv")}

    def forget_failures(self) -> None:
        self._entries = {name: entry for name, entry in self._entries.items() if not entry.error}

    def _from_cache(self, name: str) -> _Entry:
        with suppress(OSError, ValueError):
            path = self._directory / f"{name}.csv"
            return _Entry(self._read(path), path.stat().st_mtime + _FRESH_SECONDS)
        return _Entry()

    async def _refresh(self, name: str, entry: _Entry, fetch: Fetch) -> None:
        try:
            async with asyncio.timeout(_FETCH_SECONDS):
                rows = await fetch()
            entry.catalog, entry.error = Catalog(self._cloud, rows), None
            entry.due = self._now() + _FRESH_SECONDS
            await replace_file(self._directory / f"{name}.csv", write_csv(rows).encode())
        except Exception as error:
            if not entry.error:
                log.warning(
                    "Cannot renew %s's prices for %s: %s", self._cloud, name, describe(error)
                )
            entry.error = error

    def _read(self, path: Path) -> Catalog:
        return Catalog(self._cloud, read_csv(path.read_text(encoding="utf-8-sig")))


async def available(tables: Iterable[Awaitable[Catalog]]) -> list[Catalog]:
    """One region's trouble leaves the others usable. Only if none answers is it raised."""
    answers = await asyncio.gather(*tables, return_exceptions=True)
    catalogs = [answer for answer in answers if isinstance(answer, Catalog)]
    if answers and not catalogs and isinstance(answers[0], BaseException):
        raise answers[0]
    return catalogs
