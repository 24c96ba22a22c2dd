"""Exports a staged tree to a bucket as ordinary objects, one for each file."""

import asyncio
from collections.abc import AsyncIterator, Sequence

from jobsctl.aio.parallel import for_each
from jobsctl.errors import InvalidInputError, JobsctlError
from jobsctl.protocol.manifest import Chunk, UnpackError, decode_manifest, digest_of
from jobsctl.storage.bucket import Bucket


async def export_tree(staged: Bucket, manifest_key: str, target: Bucket, path: str) -> None:
    """Copy the files of a manifest from the staging store to `path` in the target bucket."""
    try:
        data = await staged.get(manifest_key) or b""
        manifest = await asyncio.to_thread(decode_manifest, manifest_key, data)
    except UnpackError as error:
        raise InvalidInputError(str(error)) from error
    big_file = asyncio.Lock()  # one at a time, as each holds several parts in memory

    async def read(chunks: Sequence[Chunk]) -> AsyncIterator[bytes]:
        for digest, pack, offset, size in chunks:
            content = await staged.read(manifest.packs[pack], offset, size)
            if await asyncio.to_thread(digest_of, content) != digest:
                raise JobsctlError(f"The stored object {manifest.packs[pack]} is damaged.")
            yield content

    async def write(file: tuple[str, int, int, Sequence[Chunk]]) -> None:
        key, chunks = "/".join(filter(None, (path, file[0]))), file[3]
        if len(chunks) > 1:
            async with big_file:
                await target.put_stream(key, read(chunks))
        else:
            await target.put(key, b"".join([content async for content in read(chunks)]))

    await for_each(write, manifest.files)
