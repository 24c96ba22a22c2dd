"""The disk space that is held back, so that jobs can be cancelled and deleted on a full disk."""

import os
import shutil
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from jobsctl.state.database import DiskError

T = TypeVar("T")

_SIZE = 8 << 20
_STEP = 1 << 20


@dataclass(frozen=True)
class DiskReserve:
    """A file that only takes up space. It is given back in steps, which others may take too."""

    path: Path

    def fill(self) -> None:
        """Grow the file to its full size, unless the disk is nearly full."""
        if self._size() < _SIZE and self._free() > 4 * _SIZE:
            with suppress(OSError), self.path.open("ab") as file:
                file.write(os.urandom(_SIZE - self._size()))  # zeros might be compressed away

    def make_room_to_start(self) -> None:
        if self._free() < _STEP:
            self._shrink()

    async def spend_on(self, change: Callable[[], Awaitable[T]]) -> T:
        """Make a change to the database, and repeat it with more room while the disk is full."""
        while True:
            try:
                return await change()
            except DiskError:
                if not self._shrink():
                    raise

    def _shrink(self) -> bool:
        if size := self._size():
            with suppress(OSError):
                os.truncate(self.path, max(0, size - _STEP))
        return self._size() < size

    def _size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def _free(self) -> int:
        return shutil.disk_usage(self.path.parent).free
