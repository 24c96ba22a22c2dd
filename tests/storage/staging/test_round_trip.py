"""What a node gets is what the user had."""

import asyncio
import os
import random
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from obstore.store import MemoryStore

from jobsctl.protocol.manifest import CHUNK_SIZE, UnpackError


async def test_modes_links_times_and_empty_things_survive(staging, work):
    work.write({"run.sh": "echo hi", "src/a.py": "a", "src/same.py": "a", "ro/empty": ""})
    (work.path / "run.sh").chmod(0o755)
    (work.path / "ro/empty").chmod(0o400)
    (work.path / "ro").chmod(0o555)
    (work.path / "out/deep").mkdir(parents=True)
    (work.path / "inner").symlink_to("src/a.py")
    (work.path / "outward").symlink_to("/nowhere/at/all")

    unpacked = await staging.unpack(await staging.upload(work.path))

    assert work.describe(unpacked) == work.describe()


async def test_a_big_file_travels_in_chunks(staging, work):
    content = random.Random(0).randbytes(2 * CHUNK_SIZE + 5)
    work.write({"a": "small", "big": content})
    (work.path / "big").chmod(0o444)

    unpacked = await staging.unpack(await staging.upload(work.path))

    assert work.describe(unpacked) == work.describe()
    assert max(staging.packs_sent) < CHUNK_SIZE + 100
    assert staging.progress == sorted(staging.progress)
    assert staging.progress[-1] == (len(content) + 5, len(content) + 5)


async def test_mounts_land_in_the_layout_and_nest(staging, work, folder):
    work.write({"main.py": "main", "conf/app.yaml": "old"})
    sources = folder("sources").write({"outer/in/x": "outer", "inner/x": "inner", "new": "new"})
    mounts = {
        "/data/in": sources.path / "inner",
        "/data": sources.path / "outer",
        "conf/app.yaml": sources.path / "new",
    }

    run_id = await staging.upload(work.path, mounts)
    unpacked = await staging.unpack(run_id)

    assert [(tree.destination, tree.manifest) for tree in await staging.uploads.claim(run_id)] == [
        ("~/sky_workdir", f"job-{run_id}/workdir/manifest.json.gz"),
        ("/data", f"job-{run_id}/local-file-mounts/0/manifest.json.gz"),
        ("/data/in", f"job-{run_id}/local-file-mounts/1/manifest.json.gz"),
        ("conf/app.yaml", f"job-{run_id}/tmp-files/0/manifest.json.gz"),
    ]
    assert (unpacked.parent / "data/in/x").read_text() == "inner"
    assert (unpacked / "conf/app.yaml").read_text() == "new"


async def test_a_mount_replaces_a_link_and_leaves_its_target_alone(staging, work, folder):
    precious = folder("precious").write({"x": "mine"})
    (work.path / "data").symlink_to(precious.path)
    run_id = await staging.upload(work.path, {"data": folder("d").write({"x": "job's"}).path})

    unpacked = await staging.unpack(run_id)
    await staging.unpack(run_id, unpacked.parent)

    assert (unpacked / "data/x").read_text() == "job's"
    assert (precious.path / "x").read_text() == "mine"


async def test_a_mount_behind_an_outward_link_is_refused(staging, work, folder):
    precious = folder("precious")
    (work.path / "data").symlink_to(precious.path)
    run_id = await staging.upload(work.path, {"data/x": folder("d").write({"x": ""}).path / "x"})

    with pytest.raises(UnpackError, match="a link on that path leads out"):
        await staging.unpack(run_id)
    assert precious.describe() == {}


async def test_a_job_runs_its_files_as_they_were(staging, work):
    first = await staging.upload(work.write({"a": "one"}).path)
    second = await staging.upload(work.write({"a": "two"}).path)

    assert (await staging.unpack(first) / "a").read_text() == "one"
    assert (await staging.unpack(second) / "a").read_text() == "two"


async def test_a_job_without_files(staging):
    assert await staging.uploads.claim(await staging.upload(None)) == ()


async def test_any_store_will_do(make_staging, tmp_path, work):
    work.write({"a": "one", "b/c": "two"})
    async with make_staging(tmp_path, MemoryStore()) as staging:
        await staging.upload(work.path)
        unpacked = await staging.unpack(await staging.upload(work.path))

    assert staging.packs_sent == []
    assert work.describe(unpacked) == work.describe()


names = (
    st.binary(min_size=1, max_size=8).map(os.fsdecode)
    | st.text(' \n\\"*:!#[é雪.-a', min_size=1, max_size=4)
).filter(lambda name: name not in (".", "..") and not {"/", "\0"} & set(name))
files = st.tuples(st.binary(max_size=20), st.sampled_from([0o400, 0o644, 0o755]))
trees = st.recursive(
    st.dictionaries(names, files | names, max_size=4),
    lambda tree: st.dictionaries(names, files | names | tree, max_size=4),
    max_leaves=5,
)


def plant(directory, tree):
    directory.mkdir(exist_ok=True)
    for name, entry in tree.items():
        if isinstance(entry, dict):
            plant(directory / name, entry)
        elif isinstance(entry, str):
            (directory / name).symlink_to(entry)
        else:
            (directory / name).write_bytes(entry[0])
            (directory / name).chmod(entry[1])


@settings(
    max_examples=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(tree=trees, in_git=st.booleans())
def test_any_tree_comes_back_the_same(make_staging, folder, tmp_path, tree, in_git):
    root = Path(tempfile.mkdtemp(dir=tmp_path))
    work = folder(root / "work")
    plant(work.path, tree)
    expected = work.describe()
    if in_git:
        work.git("init")

    async def round_trip():
        async with make_staging(root) as staging:
            return await staging.unpack(await staging.upload(work.path))

    assert work.describe(asyncio.run(round_trip())) == expected
