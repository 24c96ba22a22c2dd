"""The installation's key, and the encryption of jobs' secrets with it."""

import hmac
import json
import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from jobsctl.aio.files import atomic_write
from jobsctl.errors import JobsctlError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_NONCE_BYTES = 12

Secrets = list[dict[str, str]]  # for each task


class SecretBox:
    """The holder of the installation's key, which is in a file and never in the database."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            with atomic_write(path) as file:
                file.write(os.urandom(32))
        self._path = path
        self._key = path.read_bytes()

    def derive(self, label: str) -> bytes:
        """Return 32 secret bytes, which are always the same for the same label."""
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
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # 6 MiB, so only if needed

        return AESGCM(self.derive("secrets"))
