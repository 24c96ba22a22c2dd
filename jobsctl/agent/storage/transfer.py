"""Reads and writes objects by signed URLs. No error quotes one, as it is a credential."""

from __future__ import annotations

import re
import ssl
import time
from functools import lru_cache
from http.client import HTTPException
from typing import Callable, Iterable
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from jobsctl.protocol.manifest import MAX_PIECE, OutageError

Url = Callable[[bool], str]  # takes whether the last one was refused

PAUSES = (0, 0.5, 1, 2, 4, 8, 15)
_SILENCE_SECONDS = 60
_MAY_HAVE_EXPIRED = (400, 401, 403)
_PASSING = (408, 429)
_PAST_THE_END = 416
# Or each request would load every trusted certificate anew.
_shared_tls = lru_cache(maxsize=None)(ssl.create_default_context)


def download(key: str, url: Url, start: int, length: int | None) -> bytes:
    headers = {"Range": f"bytes={start}-{start + (length or MAX_PIECE) - 1}"}
    return _send(f"read {key} from", url, lambda address: Request(address, headers=headers))


def upload(key: str, url: Url, body: Callable[[], Iterable[bytes]], size: int) -> None:
    def request(address: str) -> Request:
        headers = {"Content-Length": str(size), "Content-Type": "application/octet-stream"}
        if re.search(r"[?&]sig=", address):  # Azure's
            headers["x-ms-blob-type"] = "BlockBlob"
        return Request(address, body(), headers, method="PUT")

    _send(f"write {key} to", url, request)


def _send(action: str, url: Url, request: Callable[[str], Request]) -> bytes:
    refusals, refused = 0, False
    for pause in PAUSES:
        time.sleep(pause)
        address, refused = url(refused), False
        try:
            tls = _shared_tls() if address.startswith("https:") else None
            with urlopen(request(address), timeout=_SILENCE_SECONDS, context=tls) as reply:
                return bytes(reply.read())
        except HTTPError as error:
            error.close()
            if error.code == _PAST_THE_END:
                return b""
            reason = f"HTTP {error.code} {error.reason}"
            refused = error.code in _MAY_HAVE_EXPIRED
            refusals += refused
            if refusals > 1 or not (refused or error.code in _PASSING or error.code >= 500):
                raise OSError(f"Cannot {action} the bucket: {reason}.") from None
        except (OSError, HTTPException) as error:
            reason = str(getattr(error, "reason", error))
            # A store that refuses a long upload may hang up before its answer is read.
            refused = isinstance(getattr(error, "reason", None), BrokenPipeError) and pause > 1
    raise OutageError(f"Cannot {action} the bucket: {reason}.")
