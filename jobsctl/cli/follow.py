"""Prints a job's output, above a line that says how the job is doing."""

import asyncio
import shutil
import sys
from collections.abc import AsyncIterator
from typing import BinaryIO

import click

from jobsctl.cli import display
from jobsctl.client.job import Job
from jobsctl.client.lines import whole_lines
from jobsctl.status import Status
from jobsctl.views import JobInfo, LogChunk

_ERASE_LINE = "\r\033[K"


async def follow(job: Job, task: str | None = None, tail: int | None = None) -> Status:
    """Ctrl-C leaves the job running."""
    info = await job.info()
    status_line = StatusLine(info)
    watching = asyncio.create_task(status_line.keep_current(job))
    try:
        async for text in labelled(info, job.output(task, tail=tail)):
            status_line.write_above(text)
        await watching
    except asyncio.CancelledError:
        status_line.close()
        display.say(f"\nDetached. Job {job.id} keeps running.")
        display.hint(
            f"Follow it with `jobsctl logs {job.id}`, or stop it with `jobsctl cancel {job.id}`."
        )
        raise
    finally:
        watching.cancel()
        status_line.close()
    display.say(display.outcome(status_line.info))
    if status_line.info.status.is_failure:
        display.hint(f"Run `jobsctl show {job.id}` to see its attempts.")
    return status_line.info.status


async def write_so_far(job: Job, file: BinaryIO, task: str | None, tail: int | None) -> Status:
    info = await job.info()
    async for text in labelled(info, job.output(task, follow=False, tail=tail)):
        file.write(text)
    file.flush()
    return info.status


async def labelled(info: JobInfo, chunks: AsyncIterator[LogChunk]) -> AsyncIterator[bytes]:
    """A heading for each attempt. A lone node's bytes are untouched; others get a rank."""
    ranked = any(task.num_nodes > 1 for task in info.tasks)
    heading, at_line_start = None, True
    async for chunk in whole_lines(chunks) if ranked else chunks:
        if heading != (chunk.task, chunk.attempt):
            heading = (chunk.task, chunk.attempt)
            task = f"{display.plain(info.tasks[chunk.task].name)}, " if len(info.tasks) > 1 else ""
            yield b"\n" * (not at_line_start) + f"--- {task}attempt {chunk.attempt} ---\n".encode()
        at_line_start = chunk.data.endswith(b"\n")
        if info.tasks[chunk.task].num_nodes > 1:
            role = f"worker{chunk.rank}" if chunk.rank else "head"
            prefix = f"({role}, rank={chunk.rank}) ".encode()
            yield prefix + chunk.data[:-1].replace(b"\n", b"\n" + prefix) + b"\n"
        else:
            yield chunk.data


class StatusLine:
    """On a terminal it is redrawn in place. Elsewhere each new status is a line of its own."""

    def __init__(self, info: JobInfo) -> None:
        self.info = info
        self._live = sys.stdout.isatty() and sys.stderr.isatty()
        self._shown = False
        self._at_line_start = True

    async def keep_current(self, job: Job) -> None:
        said = None
        async for self.info in job.watch():
            is_waiting = any(task.tried or task.next_try for task in self.info.tasks)
            news = self.info.status, is_waiting and self.info.reason
            if self._live:
                self._draw()
            elif news != said and not self.info.status.is_final:
                said = news
                display.say(display.outcome(self.info))

    def write_above(self, text: bytes) -> None:
        self._erase()
        sys.stdout.buffer.write(text)
        sys.stdout.buffer.flush()
        self._at_line_start = text.endswith(b"\n")
        self._draw()

    def close(self) -> None:
        self._erase()
        if self._live and not self._at_line_start:
            display.say("")
        self._live = False

    def _draw(self) -> None:
        if not self._live or not self._at_line_start:
            return
        info = self.info
        lost = f"{display.counted(info.recoveries, 'machine')} lost" if info.recoveries else None
        details = " · ".join(filter(None, [info.reason or info.place, lost, "Ctrl-C detaches"]))
        room = shutil.get_terminal_size().columns - len(f"Job {info.id} {info.status}  ") - 1
        line = f"Job {info.id} {display.status(info.status)}  "
        line += click.style(display.plain(details)[: max(room, 0)], dim=True)
        click.echo(_ERASE_LINE + line, nl=False, err=True)
        self._shown = True

    def _erase(self) -> None:
        if self._shown:
            click.echo(_ERASE_LINE, nl=False, err=True)
            self._shown = False
