"""Reads what an agent left in its pod's status and log."""

from collections.abc import AsyncIterator
from contextlib import suppress

from jobsctl.protocol import messages
from jobsctl.protocol.messages import Output, ProtocolError, StatusReport
from jobsctl.providers.kubernetes.api import ApiError
from jobsctl.providers.kubernetes.manifest import BANNER
from jobsctl.providers.kubernetes.namespace import Namespace
from jobsctl.providers.kubernetes.pod import CONTAINER


async def remains(
    namespace: Namespace, name: str, attempt: int, offset: int
) -> AsyncIterator[Output | StatusReport]:
    if not (seen := await namespace.tracker.look(name)):
        return
    report = _report_in(seen.pod.last_words)
    if report and report.attempt != attempt:
        return  # the log holds several attempts, and nothing says where the last begins
    if not report or report.output_size > offset:
        log = b""
        with suppress(ApiError):  # it went with its pod or its node
            log = await namespace.api.read(f"{namespace.pod_path(name)}/log", container=CONTAINER)
        start, output = unread_output(log, offset, report.output_size if report else None)
        if output:
            yield Output(attempt, start, output)
    if report:
        yield report


def unread_output(log: bytes, offset: int, size: int | None) -> tuple[int, bytes]:
    """The last attempt's output from `offset`, or from as soon after as the log has it.

    If its `size` is unknown, it is the only attempt.
    """
    _, banner, after_banner = log.partition(f"{BANNER}\n".encode())
    if size is None:
        return offset, after_banner[offset:]
    output = (after_banner if banner else log)[offset - size :]
    return size - len(output), output


def _report_in(last_words: str) -> StatusReport | None:
    with suppress(ProtocolError):
        if isinstance(report := messages.decode(last_words.encode()), StatusReport):
            return report
    return None
