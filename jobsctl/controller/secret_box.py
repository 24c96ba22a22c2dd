"""The installation's key, which lies beside the database and never in it."""

import hmac
import json
import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from jobsctl.errors import JobsctlError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_NONCE_BYTES = 12

Secrets = list[dict[str, str]]  # for each task


class SecretBox:
    def __init__(self, path: Path) -> None:
        if not path.exists():
            _create_key(path)
        self._path = path
        self._key = path.read_bytes()

    def derive(self, label: str) -> bytes:
        return hmac.digest(self._key, label.encode(), "sha256")

    def seal(self, secrets: Secrets) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, json.dumps(secrets).encode(), None)

    def unseal(self, sealed: bytes) -> Secrets:
        from cryptography.exceptions import InvalidTag

        try:
            clear = self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
        except InvalidTag:
            raise JobsctlError(f"{self._path} is not the key of this job's secrets.") from None
        secrets: Secrets = json.loads(clear)
        return secrets

    @cached_property
    def _cipher(self) -> "AESGCM":
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # 6 MiB, for secrets alone

        return AESGCM(self.derive("secrets"))


def _create_key(path: Path) -> None:
    draft = path.with_suffix(".new")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(os.urandom(32))
        file.flush()
        os.fsync(file)
    draft.rename(path)
    directory = os.open(path.parent, os.O_RDONLY)
    os.fsync(directory)
    os.close(directory)
