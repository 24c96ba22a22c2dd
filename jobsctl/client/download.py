"""Downloads a job's logs and checkpoints."""

import asyncio
import io
import os
import re
from collections.abc import AsyncIterator
from pathlib import Path
from urllib.parse import urlencode

from jobsctl.agent.workspace.cleanup import remove_tree
from jobsctl.client.api import Api
from jobsctl.errors import InvalidInputError, JobsctlError
from jobsctl.protocol.manifest import MAX_PIECE, UnpackError, unpack
from jobsctl.views import JobInfo, LogChunk

_TRIES = 3


async def download(
    api: Api, job: JobInfo, logs: AsyncIterator[LogChunk], directory: Path, numbers: dict[int, int]
) -> list[Path]:
    """Write the job's logs and checkpoints into an empty directory, and return their paths.

    `numbers` maps a task to the checkpoint to download instead of its latest.
    """
    written: dict[Path, None] = {}
    try:
        if directory.exists() and any(directory.iterdir()):
            raise InvalidInputError(f"{directory} is not empty. Name another directory.")
        async for chunk in logs:
            rank = f"-rank-{chunk.rank}" if job.tasks[chunk.task].num_nodes > 1 else ""
            path = _folder(directory, job, chunk.task) / f"logs/attempt-{chunk.attempt}{rank}.log"
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as file:
                file.write(chunk.data)
            written[path.parent] = None
    except OSError as error:
        raise JobsctlError(f"Cannot write to {directory}: {error.strerror}.") from error
    for task in range(len(job.tasks)):
        path = _folder(directory, job, task) / "checkpoint"
        if await download_checkpoint(api, job.id, task, path, numbers.get(task)):
            written[path] = None
        elif task in numbers:
            raise JobsctlError(f"Newer checkpoints have just replaced checkpoint {numbers[task]}.")
    return sorted(written)


def _folder(directory: Path, job: JobInfo, task: int) -> Path:
    name = re.sub(r"[^\w.-]", "_", job.tasks[task].name)[:100]
    return directory if len(job.tasks) == 1 else directory / f"{task}-{name}"


async def download_checkpoint(
    api: Api, job_id: int, task: int, destination: Path, number: int | None = None
) -> bool:
    """Write a checkpoint, by default the latest, as a new directory. False if there is none."""
    url = f"/v1/jobs/{job_id}/tasks/{task}/checkpoint"
    query = "" if number is None else f"?number={number}"
    # It gets its real name only once it is complete.
    partial = destination.with_name(f".{destination.name}.partial")
    loop = asyncio.get_running_loop()

    def fetch(key: str, start: int, length: int | None) -> bytes:
        span = urlencode({"key": key, "start": start, "length": length or MAX_PIECE})
        piece = io.BytesIO()
        reading = api.download(f"{url}/content?{span}", piece)
        asyncio.run_coroutine_threadsafe(reading, loop).result()
        return piece.getvalue()

    # The controller pins a checkpoint during its download, unless it restarts meanwhile.
    for tries_left in reversed(range(_TRIES)):
        if not (manifest := (await api.call("GET", url + query))["manifest"]):
            return False
        try:
            await asyncio.to_thread(unpack, [(str(partial), manifest)], fetch, os.path.abspath)
            partial.rename(destination)
            break
        except (OSError, UnpackError, JobsctlError) as error:
            await asyncio.to_thread(remove_tree, str(partial))
            if isinstance(error, OSError) or not tries_left:
                raise JobsctlError(f"Cannot download the checkpoint: {error}") from error
    return True
