"""Transfers by signed URL are retried, and never reveal the URL."""

import pytest

from jobsctl.agent.storage import transfer


@pytest.fixture(autouse=True)
def no_delays(monkeypatch):
    monkeypatch.setattr(transfer, "RETRY_DELAYS", (0,) * len(transfer.RETRY_DELAYS))


def test_an_upload_is_retried_while_the_store_fails(http_server):
    statuses, bodies = iter([503, 500, 200]), []
    http_server.answer = lambda request: (bodies.append(request.body), (next(statuses), b""))[1]
    transfer.upload("key", lambda _: http_server.url, lambda: [b"ab", b"c"], 3)
    assert bodies == [b"abc"] * 3


@pytest.mark.parametrize("status", [403, 404, 503])
def test_an_error_names_the_key_and_not_the_url(http_server, status):
    http_server.answer = lambda _: (status, b"")
    with pytest.raises(OSError, match=f"Cannot read key from the bucket: HTTP {status}") as caught:
        transfer.download("key", lambda _: f"{http_server.url}/?signature=abc", 0, 1)
    assert "abc" not in str(caught.value)
