"""The pack format: a count, that many sizes, then the contents end to end.

A content is a small file or one chunk of a big one, and is known by its SHA-256 digest. A pack is
named after the digests of its contents, so one pass of hashing verifies the pack and all of them.
"""

import hashlib
import struct
from collections.abc import Collection, Iterable
from typing import NamedTuple

from jobsctl.protocol.manifest import digest_of

MAX_CONTENTS = 10_000  # in a pack or a look-up, so that neither blocks the database for long


class Content(NamedTuple):
    """Where a content is in its pack."""

    digest: str
    offset: int
    size: int


def pack_name(digests: Iterable[str]) -> str:
    return hashlib.sha256("".join(digests).encode()).hexdigest()


def build_pack(contents: Collection[bytes]) -> list[bytes]:
    """Make a pack's header and body, which stay apart so that a single big chunk is not copied."""
    header = struct.pack(f">I{len(contents)}I", len(contents), *map(len, contents))
    return [header, b"".join(contents)]


def index_pack(pack: bytearray) -> list[Content]:
    """Hash and locate each content. Raises ValueError if this is not a pack."""
    count = int.from_bytes(pack[:4], "big")
    offset = 4 + 4 * count
    if count > MAX_CONTENTS or offset > len(pack):
        raise ValueError("its header is malformed")
    contents = []
    view = memoryview(pack)
    for size in struct.unpack_from(f">{count}I", pack, 4):
        contents.append(Content(digest_of(view[offset : offset + size]), offset, size))
        offset += size
    if offset != len(pack):
        raise ValueError("its length does not match its header")
    return contents
