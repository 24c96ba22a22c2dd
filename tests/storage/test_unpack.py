"""A node verifies what it gets, reads only its own job's files, and writes only where it should."""

import gzip
import os

import pytest

from jobsctl.errors import InvalidInputError, JobsctlError
from jobsctl.protocol.manifest import MAX_PIECE, Manifest, UnpackError, unpack


def unpack_manifest(encoded, destination):
    def fetch(key, start, length):
        return encoded[start : start + length]

    unpack([(str(destination), "manifest")], fetch, lambda path: path)


def manifest(directories=(), files=(), links=()):
    directories = [(path, 0o755) for path in directories]
    return Manifest([], directories, [(path, 0o644, 0, []) for path in files], links).encode()


@pytest.mark.parametrize(
    "entries",
    [
        {"files": ["../outside/x"]},
        {"files": ["/x"]},
        {"files": ["", "x"]},
        {"directories": [".."], "files": ["../x"]},
        {"directories": ["a", "a/.."]},
        {"links": [("a", "../outside")], "files": ["a/x"]},
        {"links": [("a", "../outside"), ("a/x", "y")]},
        {"links": [("", "outside")]},
    ],
)
def test_nothing_unpacks_outside_its_destination(tmp_path, entries):
    (tmp_path / "outside").mkdir()

    with pytest.raises(UnpackError, match="not inside its destination"):
        unpack_manifest(manifest(**entries), tmp_path / "destination")
    assert list(tmp_path.rglob("*")) == [tmp_path / "outside"]


def test_links_already_there_are_replaced_not_followed(work, folder):
    outside = folder("outside").write({"x": "mine"})
    before = outside.describe()
    (work.path / "a").symlink_to(outside.path)
    (work.path / "b").symlink_to(outside.path / "x")
    (work.path / "c").hardlink_to(outside.path / "x")

    unpack_manifest(manifest(directories=["a"], files=["a/x", "b", "c"]), work.path)

    assert outside.describe() == before
    assert [(work.path / name).read_text() for name in ("a/x", "b", "c")] == ["", "", ""]


def test_a_long_manifest_comes_in_pieces(work, monkeypatch):
    monkeypatch.setattr("jobsctl.protocol.manifest.MAX_PIECE", 7)

    unpack_manifest(manifest(files=["a", "b"]), work.path)

    assert set(work.describe()) == {"a", "b"}


@pytest.mark.parametrize(
    ("encoded", "message"),
    [
        (manifest()[:-3], "cut short"),
        (manifest()[:-8] + bytes(8), "damaged"),
        (gzip.compress(b'{"version": 2}', mtime=0), "has format 2"),
    ],
)
def test_an_unusable_manifest_is_refused(work, encoded, message):
    with pytest.raises(UnpackError, match=message):
        unpack_manifest(encoded, work.path)


async def test_a_rotten_pack_is_noticed_and_then_replaced(staging, work):
    run_id = await staging.upload(work.write({"a": "one"}).path)
    (pack,) = staging.objects("packs-*/*")
    before = pack.stat()
    pack.write_bytes(pack.read_bytes().replace(b"one", b"0ne"))
    os.utime(pack, ns=(before.st_atime_ns, before.st_mtime_ns))

    with pytest.raises(UnpackError, match="sky_workdir/a' fails its checksum"):
        await staging.unpack(run_id)
    await staging.uploads.distrust(run_id)

    assert (await staging.unpack(await staging.upload(work.path)) / "a").read_text() == "one"


async def test_an_error_in_a_fetch_comes_through(staging, work):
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
