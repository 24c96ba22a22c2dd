"""`Job`, `Jobs` and `Pool`: the handles that a client returns."""

import os
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any, overload

from jobsctl.client.api import Api
from jobsctl.client.lines import LogLine, whole_lines
from jobsctl.client.shell import Shell, Terminal
from jobsctl.views import (
    CheckpointInfo,
    JobInfo,
    LogChunk,
    PoolInfo,
    check_pool_name,
    task_with_checkpoint,
)


@dataclass(frozen=True)
class Job:
    """A handle on one job. It holds only the id: each method asks the controller."""

    id: int
    _api: Api = field(repr=False, compare=False)

    async def info(self) -> JobInfo:
        """Return the job's current state, with its attempts."""
        return JobInfo.from_json(await self._api.call("GET", f"/v1/jobs/{self.id}"))

    async def watch(self) -> AsyncGenerator[JobInfo, None]:
        """Yield the job's state now and after each change, until it has ended."""
        async for data in self._api.stream("GET", f"/v1/jobs/{self.id}/watch", dict):
            yield JobInfo.from_json(data)

    async def wait(self) -> JobInfo:
        """Wait until the job has ended, and return its final state. A failure raises nothing."""
        async for info in self.watch():
            last = info
        return last

    async def logs(
        self, task: int | str | None = None, *, follow: bool = True, tail: int | None = None
    ) -> AsyncGenerator[LogLine, None]:
        """Yield the output lines of every attempt, until the job ends unless `follow` is off."""
        async for chunk in whole_lines(self.output(task, follow=follow, tail=tail)):
            for text in chunk.data[:-1].decode(errors="replace").split("\n"):
                yield LogLine.of(chunk, text)

    async def output(
        self, task: int | str | None = None, *, follow: bool = True, tail: int | None = None
    ) -> AsyncGenerator[LogChunk, None]:
        """Yield the same output as `logs`, as chunks of unchanged bytes."""
        offsets: dict[tuple[int, int, int], int] = {}

        def resume() -> dict[str, Any]:
            body = {"task": None if task is None else str(task), "follow": follow}
            if offsets:
                return {"json": body | {"offsets": [[*key, at] for key, at in offsets.items()]}}
            return {"json": body | {"tail": tail}}

        async for data in self._api.stream("POST", f"/v1/jobs/{self.id}/logs", resume):
            chunk = LogChunk(**data | {"data": data["data"].encode(errors="surrogateescape")})
            offsets[chunk.task, chunk.attempt, chunk.rank] = chunk.end
            if chunk.data:
                yield chunk

    async def cancel(self) -> None:
        """Cancel the job. Return once the cancellation is stored."""
        await Jobs([self.id], self._api).cancel()

    async def checkpoints(self) -> list[CheckpointInfo]:
        """List the stored checkpoints, by task and then newest first."""
        listed = await self._api.call("GET", f"/v1/jobs/{self.id}/checkpoints")
        return [CheckpointInfo(**each) for each in listed]

    async def retry(
        self, secrets: Mapping[str, str] | None = None, *, checkpoint: int | None = None
    ) -> "Job":
        """Start a new job with this ended one's files, checkpoint and SKYPILOT_TASK_ID."""
        return (await Jobs([self.id], self._api).retry(secrets, checkpoint=checkpoint))[0]

    async def delete(self, *, force: bool = False) -> None:
        """Delete the ended job, with its history, logs and checkpoints."""
        await Jobs([self.id], self._api).delete(force=force)

    async def download(
        self, directory: str | os.PathLike[str], *, checkpoint: int | None = None
    ) -> list[Path]:
        """Download each task's logs and latest checkpoint, and return their paths."""
        from jobsctl.client.download import download

        numbers = {}
        if checkpoint is not None:
            task = task_with_checkpoint(self.id, await self.checkpoints(), checkpoint)
            numbers[task] = checkpoint
        logs = self.output(follow=False)
        return await download(self._api, await self.info(), logs, Path(directory), numbers)

    @asynccontextmanager
    async def shell(
        self,
        command: str | None = None,
        *,
        task: int | str | None = None,
        node: int = 0,
        terminal: Terminal | None = None,
    ) -> AsyncIterator[Shell]:
        """Start a command, or else a shell, in the job's environment on one of its nodes."""
        query = {"rank": node} | ({} if task is None else {"task": str(task)})
        async with self._api.websocket(f"/v1/jobs/{self.id}/exec", **query) as socket:
            await socket.send_json({"command": command, "terminal": terminal})
            yield Shell(socket)

    async def exec(
        self, command: str, *, task: int | str | None = None, node: int = 0, input: bytes = b""
    ) -> CompletedProcess[bytes]:
        """Run a command as `shell` does, and return its exit code and output."""
        async with self.shell(command, task=task, node=node) as shell:
            return CompletedProcess(command, *await shell.communicate(input))

    async def preempt(self, *, notice: float | None = None, node: int = 0) -> None:
        """Preempt a node to test recovery, optionally after `notice` seconds of warning."""
        body = {"rank": node, "notice": notice}
        await self._api.call("POST", f"/v1/jobs/{self.id}/preemptions", json=body)


@dataclass(frozen=True)
class Jobs(Sequence[Job]):
    """A handle on several jobs, such as a sweep, to act on them together."""

    ids: list[int]
    _api: Api = field(repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.ids)

    @overload
    def __getitem__(self, index: int) -> Job: ...
    @overload
    def __getitem__(self, index: slice) -> "Jobs": ...
    def __getitem__(self, index: int | slice) -> "Job | Jobs":
        if isinstance(index, slice):
            return Jobs(self.ids[index], self._api)
        return Job(self.ids[index], self._api)

    async def endings(self) -> AsyncGenerator[JobInfo, None]:
        """Yield each job's final state as soon as it has ended."""
        waiting = set(self.ids)
        stream = self._api.stream("POST", "/v1/endings", lambda: {"json": {"ids": sorted(waiting)}})
        async for data in stream:
            waiting.discard(data["id"])
            yield JobInfo.from_json(data)

    async def wait(self) -> list[JobInfo]:
        """Wait until all have ended, and return their final states in order."""
        ended = {info.id: info async for info in self.endings()}
        return [ended[job_id] for job_id in self.ids]

    async def cancel(self) -> list[int]:
        """Cancel the jobs, and return the ids of those that had not ended."""
        return list((await self._post("cancellations"))["job_ids"])

    async def retry(
        self, secrets: Mapping[str, str] | None = None, *, checkpoint: int | None = None
    ) -> "Jobs":
        """Retry the jobs that failed, and return the new jobs."""
        start = {} if checkpoint is None else {"checkpoint": checkpoint}
        key = os.urandom(16).hex()
        response = await self._post("retries", secrets=dict(secrets or {}), key=key, **start)
        return Jobs(response["job_ids"], self._api)

    async def delete(self, *, force: bool = False) -> None:
        """Delete the ended jobs, with their history, logs and checkpoints.

        With `force`, an admin can delete those whose machines cannot be removed.
        """
        await self._post("deletions", **{"force": True} if force else {})

    async def _post(self, resource: str, **fields: object) -> Any:
        return await self._api.call("POST", f"/v1/{resource}", json={"ids": self.ids, **fields})


@dataclass(frozen=True)
class Pool:
    """A handle on one pool. It holds only the name: each method asks the controller."""

    name: str
    _api: Api = field(repr=False, compare=False)

    @property
    def path(self) -> str:
        check_pool_name(self.name)
        return f"/v1/pools/{self.name}"

    async def info(self) -> PoolInfo:
        """Return the pool's current state, with its workers."""
        return PoolInfo.from_json(await self._api.call("GET", self.path))

    async def resize(self, workers: int) -> None:
        """Keep this many workers from now on. Those that stay are not set up again."""
        await self._api.call("PATCH", self.path, json={"workers": workers})

    async def down(self) -> None:
        """Take the pool down. Its unfinished jobs become FAILED_NO_RESOURCE."""
        await self._api.call("DELETE", self.path)
