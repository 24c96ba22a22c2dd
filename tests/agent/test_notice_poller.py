"""Preemption notices are read from a cloud's metadata service."""

import pytest

from jobsctl.agent.notice_poller import MetadataPoller
from jobsctl.protocol.messages import PreemptionNotice, RebalanceHint

ACTION = "/latest/meta-data/spot/instance-action"
REBALANCE = "/latest/meta-data/events/recommendations/rebalance"
TERMINATE = b'{"action": "terminate", "time": "2020-01-01T00:00:00Z"}'


@pytest.mark.parametrize(
    ("pages", "kinds"),
    [
        ({}, []),
        ({REBALANCE: b"{}"}, [RebalanceHint]),
        ({REBALANCE: b"{}", ACTION: TERMINATE}, [PreemptionNotice]),
        ({ACTION: b"<html>"}, []),
    ],
)
def test_ec2s_metadata_is_read_with_a_token(http_server, pages, kinds):
    def answer(request):
        if (request.command, request.path) == ("PUT", "/latest/api/token"):
            return 200, b"token"
        if request.headers["X-aws-ec2-metadata-token"] != "token":
            return 401, b""
        return (200, pages[request.path]) if request.path in pages else (404, b"")

    http_server.answer = answer
    messages = []
    MetadataPoller("ec2", http_server.url, messages.append).poll()
    assert list(map(type, messages)) == kinds
