"""The installation's key, and the encryption of jobs' secrets with it."""

import hmac
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING

from jobsctl.aio.files import atomic_write
from jobsctl.errors import JobsctlError
from jobsctl.lifecycle.model import Request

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

    def encrypt(self, purpose: str, clear: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher(purpose).encrypt(nonce, clear, None)

    def decrypt(self, purpose: str, encrypted: bytes) -> bytes | None:
        """None if it was changed, or was encrypted with another key."""
        from cryptography.exceptions import InvalidTag

        nonce, rest = encrypted[:_NONCE_BYTES], encrypted[_NONCE_BYTES:]
        try:
            return self._cipher(purpose).decrypt(nonce, rest, None)
        except (InvalidTag, ValueError):
            return None

    def seal(self, secrets: Secrets) -> bytes:
        return self.encrypt("secrets", json.dumps(secrets).encode())

    def unseal(self, sealed: bytes) -> Secrets:
        if not (clear := self.decrypt("secrets", sealed)):
            raise JobsctlError(f"{self._path} is not the key of this job's secrets.")
        secrets: Secrets = json.loads(clear)
        return secrets

    def seal_credentials(self, credentials: Secrets) -> str | None:
        """Encrypt each task's credentials, as the text that a request stores."""
        return self.seal(credentials).hex() if any(credentials) else None

    def credentials_of(self, request: Request) -> Secrets:
        sealed = request.sealed_credentials
        return self.unseal(bytes.fromhex(sealed)) if sealed else [{} for _ in request.plans]

    def _cipher(self, purpose: str) -> "AESGCM":
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # 6 MiB, so only if needed

        return AESGCM(self.derive(purpose))
