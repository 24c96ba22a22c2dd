"""A compact encoding of which entries of a node's manifest that node wrote itself."""

from __future__ import annotations

import zlib
from enum import IntEnum
from typing import Callable

from jobsctl.protocol.manifest import Manifest


class Origin(IntEnum):
    """Where a path's content comes from. Of two nodes' copies, the greater wins."""

    RESTORED = 0
    SETUP = 1  # it was there before `run`, in an attempt with no checkpoint
    WRITTEN = 2


def encode_origins(manifest: Manifest, origin: Callable[[str], Origin]) -> bytes:
    return zlib.compress(bytes(map(origin, _paths(manifest))))


def decode_origins(manifest: Manifest, encoded: bytes) -> dict[str, Origin]:
    """Each path's origin. Raises ValueError if the encoding is not of this manifest."""
    paths = _paths(manifest)
    try:
        origins = zlib.decompressobj().decompress(encoded, len(paths) + 1)
    except zlib.error as error:
        raise ValueError(error) from error
    if len(origins) != len(paths):
        raise ValueError("its origins are not those of its files")
    return dict(zip(paths, map(Origin, origins)))


def _paths(manifest: Manifest) -> list[str]:
    directories = [path for path, _ in manifest.directories]
    return directories + [file[0] for file in manifest.files] + [path for path, _ in manifest.links]
