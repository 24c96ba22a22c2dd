"""A node verifies the staged files that it reads, and can read only its own job's."""

import os

import pytest

from jobsctl.errors import InvalidInputError, JobsctlError
from jobsctl.protocol.manifest import MAX_PIECE, UnpackError


async def test_a_corrupt_pack_is_detected_and_then_replaced(staging, work):
    run_id = await staging.upload(work.write({"a": "one"}).path)
    (pack,) = staging.objects("packs-*/*")
    before = pack.stat()
    pack.write_bytes(pack.read_bytes().replace(b"one", b"0ne"))
    os.utime(pack, ns=(before.st_atime_ns, before.st_mtime_ns))

    with pytest.raises(UnpackError, match="sky_workdir/a' fails its checksum"):
        await staging.unpack(run_id)
    await staging.uploads.distrust(run_id)

    assert (await staging.unpack(await staging.upload(work.path)) / "a").read_text() == "one"


async def test_an_error_in_a_fetch_is_raised(staging, work):
    run_id = await staging.upload(work.write({"a": "one"}).path)
    staging.objects("packs-*/*")[0].unlink()

    with pytest.raises(JobsctlError, match="Cannot read packs-ours/"):
        await staging.unpack(run_id)


async def test_a_node_reads_only_what_its_run_uses(staging, work, folder):
    await staging.upload(folder("other").write({"b": "private"}).path)
    others = [str(path.relative_to(staging.bucket)) for path in staging.objects()]
    run_id = await staging.upload(work.write({"a": "one"}).path)

    for key in (*others, "../../state.db"):
        with pytest.raises(InvalidInputError, match="not among the files"):
            await staging.uploads.read(run_id, key, 0, None)


async def test_a_node_reads_in_bounded_pieces(staging, work):
    run_id = await staging.upload(work.path)
    (tree,) = await staging.uploads.claim(run_id)

    whole = await staging.uploads.read(run_id, tree.manifest, 0, None)

    assert whole == (staging.bucket / tree.manifest).read_bytes()
    for start, length in ((-1, 1), (0, 0), (0, MAX_PIECE + 1), (2**64, 1)):
        with pytest.raises(InvalidInputError, match="Cannot serve"):
            await staging.uploads.read(run_id, tree.manifest, start, length)
