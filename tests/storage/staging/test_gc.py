"""Garbage collection removes what no job needs, and nothing else."""

import asyncio
import shutil

import obstore
import pytest

from jobsctl.errors import InvalidInputError, JobsctlError
from jobsctl.storage.bucket import directory_store
from jobsctl.storage.staging.uploads import GRACE_PERIOD

LATER = GRACE_PERIOD + 1


async def test_shared_packs_stay_until_their_last_upload_is_deleted(staging, work):
    old = await staging.upload(work.write({"a": "shared"}).path)
    new = await staging.upload(work.write({"b": "added"}).path)
    staging.now += LATER

    await staging.gc(new)

    assert work.describe(await staging.unpack(new)) == work.describe()
    with pytest.raises(InvalidInputError, match="expired"):
        await staging.uploads.claim(old)
    staging.now += LATER
    await staging.gc()
    assert list(staging.bucket.iterdir()) == []


async def test_only_what_we_wrote_is_removed(staging, work, folder):
    run_id = await staging.upload(work.write({"a": "one"}).path)
    foreign = ["packs-ours/notes", "packs-theirs/0a", f"job-{run_id}/checkpoints/last"]
    folder(staging.bucket).write(dict.fromkeys(foreign, "keep"))
    staging.now += LATER

    await staging.gc()

    assert staging.objects() == sorted(staging.bucket / key for key in foreign)


async def test_a_deleted_bucket_is_not_created_again(staging, work):
    await staging.upload(work.write({"a": "one"}).path)
    shutil.rmtree(staging.bucket)
    staging.now += LATER

    await staging.gc()

    assert not staging.bucket.exists()


async def test_thousands_of_objects_are_all_deleted(staging):
    run_id = await staging.uploads.begin([("tmp-files", f"/{n}") for n in range(2500)])
    keys = await staging.database.read_in_order(
        lambda db: db.execute("SELECT manifest FROM staged_trees").fetchall()
    )
    for (key,) in keys:
        (staging.bucket / key).parent.mkdir(parents=True)
        (staging.bucket / key).touch()
    staging.now += LATER

    await staging.gc()

    assert not (staging.bucket / f"job-{run_id}").exists()


async def test_a_claim_made_during_gc_holds(staging, work):
    run_id = await staging.upload(work.write({"a": "one"}).path)
    staging.now += LATER

    async def in_use():
        await staging.uploads.claim(run_id)
        return []

    await staging.uploads.collect(in_use)

    assert (await staging.unpack(run_id) / "a").read_text() == "one"


@pytest.mark.parametrize("step", ["/locate", "/packs/", "/manifests/"])
async def test_gc_at_any_step_of_an_upload(staging, work, step):
    await staging.upload(work.write({"a": "old"}).path)
    staging.now += LATER

    async def collect(path):
        if step in path:
            await staging.gc()

    staging.before_call = collect
    run_id = await staging.upload(work.write({"b": "new"}).path)

    assert work.describe(await staging.unpack(run_id)) == work.describe()


async def test_a_pack_sent_again_while_it_is_being_deleted(staging, work, monkeypatch):
    await staging.upload(work.write({"a": "one"}).path)
    staging.now += LATER
    uploads, delete = [], obstore.delete_async

    async def delete_slowly(store, key):
        if key.startswith("packs-"):
            uploads.append(asyncio.create_task(staging.upload(work.path)))
            await asyncio.wait(uploads, timeout=0.2)
        await delete(store, key)

    monkeypatch.setattr(obstore, "delete_async", delete_slowly)
    await staging.gc()

    assert (await staging.unpack(await uploads[0]) / "a").read_text() == "one"


async def test_a_failed_gc_is_finished_by_the_next(staging, work, monkeypatch):
    await staging.upload(work.write({"a": "one"}).path)
    staging.now += LATER

    async def refuse(store, key):
        raise ConnectionError("the store is down")

    with monkeypatch.context() as patch:
        patch.setattr(obstore, "delete_async", refuse)
        with pytest.raises(JobsctlError, match="the store is down"):
            await staging.gc()
    await staging.gc()

    assert staging.objects() == []


def test_half_written_packs_go_when_the_store_opens(work):
    work.write({"packs-ours/0a": "whole", "packs-ours/0b#1": "half"})

    directory_store(work.path)

    assert set(work.describe()) == {"packs-ours", "packs-ours/0a"}
