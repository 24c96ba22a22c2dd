"""The encoding of messages."""

import pytest

from jobsctl.protocol import messages
from jobsctl.protocol.messages import (
    Ack,
    CheckpointPart,
    EndReason,
    Output,
    ProtocolError,
    Stage,
    StatusReport,
)


@pytest.mark.parametrize(
    "message",
    [
        StatusReport(2, Stage.RUN, EndReason.EXITED, 3, "é"),
        Ack(1, 5, False),
        Output(1, 5, b"\0\xff"),
        CheckpointPart(1, 2, 0, True, None, ["a\udcff"], b"manifest"),
    ],
)
def test_a_frame_comes_back_the_same(message):
    assert messages.decode_frame(messages.encode(message)) == message


def test_a_newer_peers_fields_are_skipped():
    assert messages.decode(b'{"kind": "Hint", "reason": "r", "new": 1}') == messages.RebalanceHint(
        "r"
    )


@pytest.mark.parametrize("header", [b"", b"[]", b'{"kind": "What"}', b'{"kind": "Report"}'])
def test_a_malformed_frame_is_a_protocol_error(header):
    with pytest.raises(ProtocolError):
        messages.decode(header)


def test_a_frame_that_is_too_long_is_refused_unread():
    with pytest.raises(ProtocolError):
        messages.decode_lengths(b"GET / HT")
