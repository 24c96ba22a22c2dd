"""Watches a cloud's metadata service for word that the machine is about to be taken."""

from __future__ import annotations

import calendar
import json
import time
from contextlib import suppress
from typing import Callable, Union

from jobsctl.protocol.messages import PreemptionNotice, RebalanceHint

POLL_SECONDS = 1
_GCP_NOTICE_SECONDS = 120  # as our provider asks for

Word = Union[PreemptionNotice, RebalanceHint, None]


class Watcher:
    def __init__(
        self, source: str, url: str, on_word: Callable[[PreemptionNotice | RebalanceHint], None]
    ) -> None:
        self._ask = _SOURCES[source]
        self._url = url
        self._on_word = on_word

    def look(self) -> None:
        with suppress(Exception):  # whatever the service does, the job goes on
            word = self._ask(self._url)
            if word:
                self._on_word(word)

    def keep_looking(self) -> None:
        while True:
            self.look()
            time.sleep(POLL_SECONDS)


def _ask_ec2(url: str) -> Word:
    lifetime = {"X-aws-ec2-metadata-token-ttl-seconds": "60"}
    token = {"X-aws-ec2-metadata-token": _request(url, "PUT", "/latest/api/token", lifetime) or ""}
    answer = _request(url, "GET", "/latest/meta-data/spot/instance-action", token)
    if answer:
        moment = calendar.timegm(time.strptime(json.loads(answer)["time"], "%Y-%m-%dT%H:%M:%SZ"))
        return PreemptionNotice(
            "EC2 is taking the spot instance back", max(0, moment - time.time())
        )
    if _request(url, "GET", "/latest/meta-data/events/recommendations/rebalance", token):
        return RebalanceHint("EC2 recommends moving off this spot pool")
    return None


def _ask_gcp(url: str) -> Word:
    path = "/computeMetadata/v1/instance/preempted"
    if (_request(url, "GET", path, {"Metadata-Flavor": "Google"}) or "").strip() == "TRUE":
        return PreemptionNotice("GCP is taking the spot VM back", _GCP_NOTICE_SECONDS)
    return None


def _ask_azure(url: str) -> Word:
    from email.utils import parsedate_to_datetime

    path = "/metadata/scheduledevents?api-version=2020-07-01"
    answer = _request(url, "GET", path, {"Metadata": "true"}) or "{}"
    for event in json.loads(answer).get("Events", []):
        if event["EventType"] in ("Preempt", "Terminate", "Reboot", "Redeploy"):
            begins = event["NotBefore"]  # empty once it has begun
            seconds = parsedate_to_datetime(begins).timestamp() - time.time() if begins else 0
            return PreemptionNotice(
                f"Azure has scheduled the event {event['EventType']}", max(0, seconds)
            )
    return None


def _request(url: str, method: str, path: str, headers: dict[str, str]) -> str | None:
    """The body, or None unless the status is 200. No proxy is used."""
    import http.client  # costs memory, which nodes without a metadata service are spared

    connection = http.client.HTTPConnection(url.partition("://")[2], timeout=2)
    try:
        connection.request(method, path, headers=headers)
        reply = connection.getresponse()
        return reply.read().decode() if reply.status == 200 else None
    finally:
        connection.close()


_SOURCES = {"ec2": _ask_ec2, "gcp": _ask_gcp, "azure": _ask_azure}
