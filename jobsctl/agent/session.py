"""One connection to a controller: takes its orders, and pushes it the node's news."""

from __future__ import annotations

import hmac
import socket
import threading
from contextlib import ExitStack, suppress

from jobsctl.agent.attempt import Attempt
from jobsctl.agent.node import Node
from jobsctl.agent.options import fingerprint
from jobsctl.protocol import channels, messages
from jobsctl.protocol.messages import (
    Ack,
    AttemptSpec,
    CheckpointPart,
    CommitResult,
    EndReason,
    Heartbeat,
    Hello,
    Message,
    Output,
    PreemptionNotice,
    PrepareCheckpoint,
    ProtocolError,
    RebalanceHint,
    Response,
    StatusReport,
    Welcome,
)

_GREETING_SECONDS = 30


class Session:
    def __init__(self, connection: socket.socket, node: Node) -> None:
        self._connection = connection
        self._incoming = connection.makefile("rb")
        self._node = node
        # What this connection has been told of the attempt that its orders name.
        self._attempt: Attempt | None = None
        self._offset = 0
        self._report: StatusReport | None = None
        self._last_request = -1
        self._part: CheckpointPart | None = None
        self._earlier_part: CheckpointPart | None = None  # on offer before this connection
        self._notice: PreemptionNotice | None = None
        self._hint: RebalanceHint | None = None

    def serve(self) -> None:
        with self._connection, self._incoming, suppress(OSError, EOFError, ProtocolError):
            hello = self._await_hello()
            if hello.channel:
                return self._pass_on(hello.channel, hello.opening or {})
            node = self._node
            address, ours = node.options.address, messages.CAPABILITIES
            self._send(Welcome(messages.VERSION, node.incarnation, address, True, ours))
            self._node.attach(self._connection, hello.capabilities)
            pusher = threading.Thread(target=self._push, daemon=True)
            pusher.start()
            try:
                while True:
                    self._handle(self._receive())
            finally:
                self._node.detach(self._connection)
                pusher.join()

    def _await_hello(self) -> Hello:
        options = self._node.options
        self._connection.settimeout(_GREETING_SECONDS)
        hello = self._receive()
        if not isinstance(hello, Hello) or not hmac.compare_digest(
            fingerprint(str(hello.token)), options.token_fingerprint
        ):
            raise ProtocolError("not this node's controller")
        self._connection.settimeout(None)
        return hello

    def _pass_on(self, channel: str, opening: dict[str, object]) -> None:
        with ExitStack() as stack:
            if channel == channels.EXEC_CHANNEL:
                opening = {**opening, **stack.enter_context(self._node.open_shell())}
            channels.relay(self._connection, self._incoming, channel, opening)

    def _handle(self, message: Message) -> None:
        if isinstance(message, AttemptSpec):
            with self._node.changed:
                self._node.obey(message)
                attempt = self._node.attempt
                if attempt and attempt is not self._attempt and attempt.number == message.attempt:
                    self._attempt, self._offset = attempt, message.output_offset
                    self._report, self._part, self._last_request = None, None, -1
                    self._earlier_part = attempt.parts.on_offer
                    self._node.changed.notify_all()
        elif (
            isinstance(message, (Response, PrepareCheckpoint, CommitResult, Ack)) and self._attempt
        ):
            self._attempt.hear(message)
        elif isinstance(message, PreemptionNotice):
            self._node.take_word(message)

    def _push(self) -> None:
        node = self._node
        with suppress(OSError):
            while node.controller is self._connection:
                with node.changed:
                    news = node.changed.wait_for(self._take_news, messages.HEARTBEAT_SECONDS)
                self._send(news or Heartbeat())
        node.detach(self._connection)

    def _take_news(self) -> Message | None:
        if self._node.controller is not self._connection:
            return Heartbeat()
        if self._node.notice and not self._notice and not self._owes_a_result():
            self._notice = self._node.notice
            return self._notice
        if self._node.hint and not self._hint:
            self._hint = self._node.hint
            return self._hint
        return self._take_news_of(self._attempt) if self._attempt else None

    def _take_news_of(self, attempt: Attempt) -> Message | None:
        parts = attempt.parts
        if parts.on_offer is not self._part:
            self._part = parts.on_offer
            return parts.send(again=self._part is self._earlier_part)
        caught_up = self._offset >= attempt.spool.size
        if attempt.report != self._report and (caught_up or not attempt.report.end_reason):
            self._report = attempt.report
            return self._report
        for request in attempt.exchange.pending.values():
            if request.id > self._last_request:
                self._last_request = request.id
                return request
        if not caught_up:
            output = Output(attempt.number, self._offset, attempt.spool.read(self._offset))
            self._offset += len(output.payload)
            return output
        return None

    def _owes_a_result(self) -> bool:
        """An exit that came before a notice must be heard first, or the job would run again."""
        attempt = self._node.attempt
        if not attempt or attempt.end_reason not in (EndReason.EXITED, EndReason.OVER_LIMIT):
            return False
        return not (self._report and self._report.end_reason)

    def _receive(self) -> Message:
        header, payload = messages.decode_lengths(self._read(messages.LENGTHS.size))
        return messages.decode(self._read(header), self._read(payload))

    def _read(self, size: int) -> bytes:
        return channels.read_exactly(self._incoming, size)

    def _send(self, message: Message) -> None:
        self._connection.sendall(messages.encode(message))
