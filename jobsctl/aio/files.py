"""Atomic writes."""

import asyncio
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


@contextmanager
def atomic_write(
    path: Path, *, overwrite: bool = True, durable: bool = True
) -> Iterator[IO[bytes]]:
    """Write a file that only its owner can read, and that takes its name once it is whole.

    Without `overwrite`, a file that is there already stays, and FileExistsError is raised.
    Without `durable` nothing waits for the disk, so a power cut may lose or damage the file.
    """
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".writing-")
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            if durable:
                os.fsync(file)
        (os.replace if overwrite else os.link)(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.remove(draft)
    if durable:
        directory = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)


async def replace_file(path: Path, content: bytes) -> None:
    """Write a file atomically in a thread, creating its directory if need be."""

    def write() -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(content)

    await asyncio.to_thread(write)
