"""Handles on one job, and on several."""

import os
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any, overload

from jobsctl.client.api import Api
from jobsctl.client.lines import LogLine, whole_lines
from jobsctl.client.shell import Shell, Terminal, open_shell
from jobsctl.views import CheckpointInfo, JobInfo, LogChunk, task_with_checkpoint


@dataclass(frozen=True)
class Job:
    id: int
    _api: Api = field(repr=False, compare=False)

    async def info(self) -> JobInfo:
        return JobInfo.from_json(await self._api.call("GET", f"/v1/jobs/{self.id}"))

    async def watch(self) -> AsyncGenerator[JobInfo, None]:
        """The job now, and after each change, until it has ended."""
        async for data in self._api.stream("GET", f"/v1/jobs/{self.id}/watch", dict):
            yield JobInfo.from_json(data)

    async def wait(self) -> JobInfo:
        """Return once the job has ended, however it did."""
        async for info in self.watch():
            last = info
        return last

    async def logs(
        self, task: int | str | None = None, *, follow: bool = True, tail: int | None = None
    ) -> AsyncGenerator[LogLine, None]:
        """Every attempt's lines, to the job's end unless `follow` is off."""
        async for chunk in whole_lines(self.output(task, follow=follow, tail=tail)):
            for text in chunk.data[:-1].decode(errors="replace").split("\n"):
                yield LogLine.of(chunk, text)

    async def output(
        self, task: int | str | None = None, *, follow: bool = True, tail: int | None = None
    ) -> AsyncGenerator[LogChunk, None]:
        """Like `logs`, but the bytes just as they were written."""
        offsets: dict[tuple[int, int, int], int] = {}

        def resume() -> dict[str, Any]:
            asked = {"task": None if task is None else str(task), "follow": follow}
            if offsets:
                return {"json": asked | {"offsets": [[*key, at] for key, at in offsets.items()]}}
            return {"json": asked | {"tail": tail}}

        async for data in self._api.stream("POST", f"/v1/jobs/{self.id}/logs", resume):
            chunk = LogChunk(**data | {"data": data["data"].encode(errors="surrogateescape")})
            offsets[chunk.task, chunk.attempt, chunk.rank] = chunk.end
            if chunk.data:
                yield chunk

    async def cancel(self) -> None:
        """Return once the cancel is stored."""
        await Jobs([self.id], self._api).cancel()

    async def checkpoints(self) -> list[CheckpointInfo]:
        """The stored checkpoints: by task, and then newest first."""
        listed = await self._api.call("GET", f"/v1/jobs/{self.id}/checkpoints")
        return [CheckpointInfo(**each) for each in listed]

    async def retry(
        self, secrets: Mapping[str, str] | None = None, *, checkpoint: int | None = None
    ) -> "Job":
        """Start a new job with this ended one's files, checkpoint and SKYPILOT_TASK_ID."""
        return (await Jobs([self.id], self._api).retry(secrets, checkpoint=checkpoint))[0]

    async def delete(self) -> None:
        await Jobs([self.id], self._api).delete()

    async def download(
        self, directory: str | os.PathLike[str], *, checkpoint: int | None = None
    ) -> list[Path]:
        """Fetch each task's output and latest checkpoint into a new directory. Return the paths."""
        from jobsctl.client.download import download

        numbers = {}
        if checkpoint is not None:
            numbers[task_with_checkpoint(self.id, await self.checkpoints(), checkpoint)] = (
                checkpoint
            )
        return await download(self._api, await self.info(), self.output, Path(directory), numbers)

    def shell(
        self,
        command: str | None = None,
        *,
        task: int | str | None = None,
        node: int = 0,
        terminal: Terminal | None = None,
    ) -> AbstractAsyncContextManager[Shell]:
        """Start a line of shell in the job's environment on one of its nodes."""
        return open_shell(self._api, self.id, command, task, node, terminal)

    async def exec(
        self, command: str, *, task: int | str | None = None, node: int = 0, input: bytes = b""
    ) -> CompletedProcess[bytes]:
        """Like `shell`, to its end."""
        async with self.shell(command, task=task, node=node) as shell:
            return CompletedProcess(command, *await shell.communicate(input))

    async def preempt(self, *, notice: float | None = None, node: int = 0) -> None:
        """Really take a node away, as a drill."""
        drill = {"rank": node, "notice": notice}
        await self._api.call("POST", f"/v1/jobs/{self.id}/preemptions", json=drill)


@dataclass(frozen=True)
class Jobs(Sequence[Job]):
    """Several jobs, such as a sweep, to act on as one."""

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
        """Each job as soon as it has ended."""
        waiting = set(self.ids)
        async for data in self._api.stream(
            "POST", "/v1/endings", lambda: {"json": {"ids": sorted(waiting)}}
        ):
            waiting.discard(data["id"])
            yield JobInfo.from_json(data)

    async def wait(self) -> list[JobInfo]:
        ended = {info.id: info async for info in self.endings()}
        return [ended[job_id] for job_id in self.ids]

    async def cancel(self) -> list[int]:
        """Return once the cancels are stored, with the ids of the jobs that had not ended."""
        return list((await self._post("cancellations"))["job_ids"])

    async def retry(
        self, secrets: Mapping[str, str] | None = None, *, checkpoint: int | None = None
    ) -> "Jobs":
        """Start those that failed again."""
        start = {} if checkpoint is None else {"checkpoint": checkpoint}
        key = os.urandom(16).hex()
        answer = await self._post("retries", secrets=dict(secrets or {}), key=key, **start)
        return Jobs(answer["job_ids"], self._api)

    async def delete(self) -> None:
        await self._post("deletions")

    async def _post(self, what: str, **more: object) -> Any:
        return await self._api.call("POST", f"/v1/{what}", json={"ids": self.ids, **more})
