import pytest

from jobsctl.protocol import messages
from jobsctl.protocol.messages import Ending, Output, Part, ProtocolError, Receipt, Report, Stage


@pytest.mark.parametrize(
    "message",
    [
        Report(2, Stage.RUN, Ending.EXITED, 3, "é"),
        Receipt(1, 5, False),
        Output(1, 5, b"\0\xff"),
        Part(1, 2, 0, True, None, ["a\udcff"], b"manifest"),
    ],
)
def test_a_frame_comes_back_the_same(message):
    assert messages.decode_frame(messages.encode(message)) == message


def test_a_newer_peers_fields_are_skipped():
    assert messages.decode(b'{"kind": "Hint", "reason": "r", "new": 1}') == messages.Hint("r")


@pytest.mark.parametrize("header", [b"", b"[]", b'{"kind": "What"}', b'{"kind": "Report"}'])
def test_a_malformed_frame_is_a_protocol_error(header):
    with pytest.raises(ProtocolError):
        messages.decode(header)


def test_a_frame_that_is_too_long_is_refused_unread():
    with pytest.raises(ProtocolError):
        messages.decode_lengths(b"GET / HT")
