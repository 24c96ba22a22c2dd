"""A fault of a real bucket ends in the right files or a clear error."""

import asyncio
import os
from datetime import timedelta

import obstore
import pytest

from jobsctl.agent.storage import transfer
from jobsctl.aio.parallel import for_each
from jobsctl.errors import JobsctlError
from jobsctl.protocol.manifest import UnpackError
from jobsctl.storage.backends import base
from jobsctl.storage.backends.s3 import S3Backend
from jobsctl.storage.staging.uploads import GRACE_PERIOD
from jobsctl.storage.urls import Address
from tests.harness import until

pytestmark = pytest.mark.servers


async def store_at(url):
    return await S3Backend(Address.parse(url)).store(None)


async def test_a_store_that_goes_down_mid_upload(
    make_staging, tmp_path, own_minio, name, work, monkeypatch
):
    monkeypatch.setitem(base.STORE_OPTIONS, "retry_config", {"max_retries": 0})
    work.write({"big": os.urandom(56 << 20)})
    async with make_staging(tmp_path, await store_at(own_minio.create(name))) as staging:

        async def stop_after_one_pack(_):
            if staging.packs_sent:
                own_minio.stop()

        staging.before_call = stop_after_one_pack
        with pytest.raises(JobsctlError, match=r"Cannot (write|find) packs-"):
            await staging.upload(work.path)

        staging.before_call = None
        own_minio.start()
        run_id = await staging.upload(work.path)
        assert len(staging.packs_sent) < 7
        assert work.describe(await staging.unpack(run_id)) == work.describe()


async def test_a_corrupted_pack_is_named_and_then_sent_again(
    make_staging, tmp_path, minio, name, work
):
    work.write({"a": "content"})
    async with make_staging(tmp_path, await store_at(minio.create(name))) as staging:
        run_id = await staging.upload(work.path)
        (pack,) = (key for key in minio.keys(name) if key.startswith("packs-"))
        minio.client.put_object(Bucket=name, Key=pack, Body=minio.read(name, pack).upper())
        with pytest.raises(UnpackError, match=pack):
            await staging.unpack(run_id)
        assert (
            work.describe(await staging.unpack(await staging.upload(work.path))) == work.describe()
        )


async def test_an_expired_url_is_signed_again(minio, name):
    store = await store_at(minio.create(name))
    minio.client.put_object(Bucket=name, Key="key", Body=b"content")
    old = await obstore.sign_async(store, "GET", "key", timedelta(seconds=1))
    new = await obstore.sign_async(store, "GET", "key", timedelta(hours=1))
    asked = []

    def url(is_stale):
        asked.append(is_stale)
        return new if is_stale else old

    def is_renewed():
        assert transfer.download("key", url, 3, 100) == b"tent"
        return any(asked)

    await until(lambda: asyncio.to_thread(is_renewed))


@pytest.mark.parametrize("is_deleted", [False, True])
async def test_gc_leaves_no_object_and_creates_nothing(
    make_staging, tmp_path, minio, name, work, is_deleted
):
    async with make_staging(tmp_path, await store_at(minio.create(name))) as staging:
        await staging.upload(work.write({"a": "content"}).path)
        count = 50
        run_id = await staging.uploads.begin([("tmp-files", f"/{n}") for n in range(count)])
        keys = (f"job-{run_id}/tmp-files/{n}/manifest.json.gz" for n in range(count))
        await for_each(lambda key: staging.store.put(key, b""), keys)
        if is_deleted:
            minio.destroy(name)
        staging.now += GRACE_PERIOD + 1
        await staging.gc()
    assert name not in minio.buckets() if is_deleted else not minio.keys(name)
