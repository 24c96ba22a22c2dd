"""Reads the final state that a dead agent left: the rest of its output, and its last report."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress

from jobsctl.protocol.messages import Output, ProtocolError, StatusReport, decode
from jobsctl.protocol.node_layout import REPORT, output_file


async def read_final_state(
    read: Callable[[str, int], Awaitable[bytes]], attempt: int, offset: int
) -> AsyncIterator[Output | StatusReport]:
    """Yield the attempt's output from `offset`, then the report if there is one.

    `read(name, offset)` returns a chunk of a file in the agent's directory. It returns no bytes at
    the file's end, or if there is no such file.
    """
    while data := await read(output_file(attempt), offset):
        yield Output(attempt, offset, data)
        offset += len(data)
    if report := decode_report(await read(REPORT, 0)):
        yield report


def decode_report(data: bytes) -> StatusReport | None:
    """Return the report that the data holds, or None if it holds anything else."""
    with suppress(ProtocolError):
        if isinstance(report := decode(data), StatusReport):
            return report
    return None
