"""Pools in a test's installation."""

from contextlib import asynccontextmanager

from jobsctl import JobSpec
from tests.harness import until


@asynccontextmanager
async def pooled(site):
    """On leaving, every pool is taken down, or its workers would be replaced for ever."""
    try:
        yield
    finally:
        for pool in await site.client.pools():
            await site.client.pool(pool.name).down()


async def apply(site, pool=None, **fields):
    fields["envs"] = {"SCRATCH": str(site.path), **fields.get("envs", {})}
    return await site.client.apply_pool("warm", JobSpec(pool=pool or {"workers": 1}, **fields))


async def submit(site, run, num_jobs=1, **fields):
    spec = JobSpec(run=run, **fields)
    jobs = await site.client.submit_many(spec, num_jobs=num_jobs, pool="warm")
    return jobs if num_jobs > 1 else jobs[0]


async def output_of(site, run, **fields):
    job = await submit(site, run, **fields)
    result = await job.wait()
    assert result.status == "SUCCEEDED", (result, await site.lines(job))
    return await site.lines(job)


async def until_workers(pool, *states):
    """Return the workers once they are just these."""

    async def holds():
        info = await pool.info()
        return info if sorted(w.state for w in info.workers) == sorted(states) else None

    return (await until(holds)).workers
