"""Only what changed is read and sent, and a fault ends in the right files or a clear error."""

import asyncio
import os
import random
import resource
import shutil
import time
from contextlib import contextmanager

import pytest

from jobsctl.errors import InvalidInputError, JobsctlError
from jobsctl.protocol.manifest import CHUNK_SIZE
from jobsctl.storage.staging import snapshots
from jobsctl.storage.staging.packs import build_pack, index_pack, pack_name
from jobsctl.storage.staging.selection import FileState, select_files


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


@pytest.fixture
def files_read(monkeypatch):
    names, read_once = [], snapshots._read_once

    def recording(path):
        names.append(os.path.basename(path))
        return read_once(path)

    monkeypatch.setattr(snapshots, "_read_once", recording)
    return names


@pytest.fixture
def old_files(monkeypatch):
    """Every file seems to have been written long before it is read."""
    monkeypatch.setattr(time, "time_ns", lambda: 2**62)


@contextmanager
def no_file_grows_beyond(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.usefixtures("old_files")
async def test_only_what_changed_is_read_and_sent(staging, work, files_read):
    await staging.upload(work.write({f"{n}.py": noise(1000, n) for n in range(50)}).path)
    files_read.clear()

    run_id = await staging.upload(work.write({"7.py": "edited"}).path)

    assert files_read == ["7.py"]
    assert staging.packs_sent == [len(pack_of(b"edited"))]
    assert work.describe(await staging.unpack(run_id)) == work.describe()


def pack_of(content):
    return b"".join(build_pack([content]))


async def test_contents_are_shared_whatever_their_path(staging, work, folder):
    await staging.upload(work.write({"a": "content"}).path)
    await staging.upload(folder("other").write({"b/c": "content"}).path)

    assert staging.packs_sent == []


async def test_an_edit_that_keeps_every_timestamp_is_seen(staging, work, monkeypatch):
    frozen = FileState.of((work.write({"a": "one"}).path / "a").stat())
    monkeypatch.setattr(FileState, "of", lambda _: frozen)
    monkeypatch.setattr(time, "time_ns", lambda: frozen.ctime_ns + 1000)
    await staging.upload(work.path)

    run_id = await staging.upload(work.write({"a": "two"}).path)

    assert (await staging.unpack(run_id) / "a").read_text() == "two"


@pytest.mark.usefixtures("old_files")
async def test_a_broken_cache_is_no_obstacle(staging, work):
    await staging.upload(work.write({"a": "one"}).path)
    for cache in (staging.home / "cache").iterdir():
        cache.write_bytes(cache.read_bytes()[:10])

    assert (await staging.unpack(await staging.upload(work.path)) / "a").read_text() == "one"


async def test_an_interrupted_upload_resumes(staging, work):
    work.write({"big": noise(CHUNK_SIZE + 100)})
    packs = []

    async def drop_the_second_pack(path):
        if "/packs/" in path:
            packs.append(os.path.basename(path))
            if len(packs) == 2:
                while not staging.packs_sent:
                    await asyncio.sleep(0.005)
                raise JobsctlError("The link dropped.")

    staging.before_call = drop_the_second_pack
    with pytest.raises(JobsctlError, match="link dropped"):
        await staging.upload(work.path)
    run_id = await staging.upload(work.path)

    assert packs[2:] == [packs[1]]
    assert work.describe(await staging.unpack(run_id)) == work.describe()


async def test_simultaneous_uploads_of_the_same_files(staging, work):
    work.write({"a": "one", "b": "two"})

    run_ids = await asyncio.gather(*(staging.upload(work.path) for _ in range(8)))

    assert len(staging.objects("packs-*/*")) == 1
    for run_id in run_ids:
        assert work.describe(await staging.unpack(run_id)) == work.describe()


def edit_during_reads(monkeypatch, file, times):
    edits, read = iter(range(times)), os.read

    def read_then_edit(descriptor, size):
        chunk = read(descriptor, size)
        if os.path.samestat(os.fstat(descriptor), file.stat()) and next(edits, None) is not None:
            file.write_bytes(file.read_bytes() + b" more")
        return chunk

    monkeypatch.setattr(os, "read", read_then_edit)


async def test_a_file_that_changes_while_read_is_read_again(staging, work, monkeypatch):
    edit_during_reads(monkeypatch, work.write({"a": "some"}).path / "a", times=1)

    assert (await staging.unpack(await staging.upload(work.path)) / "a").read_text() == "some more"


async def test_a_file_that_keeps_changing_is_named(staging, work, monkeypatch):
    edit_during_reads(monkeypatch, work.write({"log": "some"}).path / "log", times=100)

    with pytest.raises(InvalidInputError, match="work/log keeps changing"):
        await staging.upload(work.path)


async def test_a_file_that_cannot_be_read_is_named(staging, work):
    selection = select_files(work.write({"a": "one"}).path, {}, exclude=staging.home)
    (work.path / "a").unlink()

    with pytest.raises(InvalidInputError, match=r"Cannot read .*work/a: No such file"):
        await staging.send(selection)


async def test_a_store_without_disk_space(staging, work):
    work.write({"a": noise(3 * 2**20)})

    with no_file_grows_beyond(2**21), pytest.raises(JobsctlError, match=r"Cannot write .* large"):
        await staging.upload(work.path)

    assert staging.objects() == []
    assert work.describe(await staging.unpack(await staging.upload(work.path))) == work.describe()


async def test_a_node_without_disk_space(staging, work):
    run_id = await staging.upload(work.write({"a": noise(3 * 2**20)}).path)

    with no_file_grows_beyond(2**21), pytest.raises(OSError, match=r"too large.*sky_workdir/a"):
        await staging.unpack(run_id)


async def test_every_object_is_synced_with_its_directories(staging, work, monkeypatch):
    synced = set()

    def fsync(file):
        synced.add(os.fstat(file if isinstance(file, int) else file.fileno()).st_ino)

    monkeypatch.setattr(os, "fsync", fsync)

    await staging.upload(work.write({"a": "one"}).path)

    assert synced >= {path.stat().st_ino for path in (staging.bucket, *staging.bucket.rglob("*"))}


@pytest.mark.usefixtures("old_files")
@pytest.mark.parametrize("damage", ["delete", "overwrite"])
async def test_a_lost_pack_is_sent_again(staging, work, damage):
    await staging.upload(work.write({"a": "one"}).path)
    if damage == "delete":
        shutil.rmtree(staging.bucket)
    else:
        staging.objects("packs-*/*")[0].write_text("something else")

    assert (await staging.unpack(await staging.upload(work.path)) / "a").read_text() == "one"


@pytest.mark.parametrize("pack", [b"", b"\xff" * 9, pack_of(b"one")[:-1], pack_of(b"two")])
async def test_a_pack_damaged_on_its_way_is_refused(staging, pack):
    name = pack_name(content.digest for content in index_pack(pack_of(b"one")))
    run_id = await staging.uploads.begin([])

    with pytest.raises(InvalidInputError, match=r"arrived damaged|Content-Length"):
        await staging.call("PUT", f"/v1/uploads/{run_id}/packs/{name}", data=[pack])
    assert staging.objects() == []


async def test_only_a_finished_upload_can_be_claimed(staging):
    unfinished = await staging.uploads.begin([("workdir", "~/sky_workdir")])

    with pytest.raises(InvalidInputError, match="not finished"):
        await staging.uploads.claim(unfinished)
    with pytest.raises(InvalidInputError, match="unknown"):
        await staging.uploads.claim("nonsense")


@pytest.mark.parametrize("position", [0, 1])
async def test_a_finished_upload_cannot_be_changed(staging, work, position):
    run_id = await staging.upload(work.path)

    with pytest.raises(InvalidInputError, match="expects no manifest"):
        await staging.call("PUT", f"/v1/uploads/{run_id}/manifests/{position}", data=[b"other"])
