"""Pools in a test's installation."""

from contextlib import asynccontextmanager

from jobsctl import JobSpec
from tests.harness import until


@asynccontextmanager
async def pooled(installation):
    """On leaving, every pool is taken down, or its workers would be replaced for ever."""
    try:
        yield
    finally:
        for pool in await installation.client.pools():
            await installation.client.pool(pool.name).down()


async def apply(installation, pool=None, **fields):
    fields["envs"] = {"SCRATCH": str(installation.path), **fields.get("envs", {})}
    return await installation.client.apply_pool(
        "warm", JobSpec(pool=pool or {"workers": 1}, **fields)
    )


async def submit(installation, run, num_jobs=1, **fields):
    spec = JobSpec(run=run, **fields)
    jobs = await installation.client.submit_many(spec, num_jobs=num_jobs, pool="warm")
    return jobs if num_jobs > 1 else jobs[0]


async def output_of(installation, run, **fields):
    job = await submit(installation, run, **fields)
    result = await job.wait()
    assert result.status == "SUCCEEDED", (result, await installation.lines(job))
    return await installation.lines(job)


async def until_workers(pool, *states):
    """Return the workers once they are just these."""

    async def holds():
        info = await pool.info()
        return info if sorted(w.state for w in info.workers) == sorted(states) else None

    return (await until(holds)).workers
