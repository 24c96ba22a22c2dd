"""The controller's network address and its TLS certificate, from the flags of `controller run`."""

import hashlib
import ipaddress
import socket
import ssl
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from jobsctl.errors import InvalidInputError
from jobsctl.home import Home, private_file

_PEM_START = "-----BEGIN CERTIFICATE-----"


@dataclass(frozen=True)
class ListenConfig:
    """The network address to listen on, and the TLS context for it."""

    host: str
    port: int
    tls: ssl.SSLContext | None
    fingerprint: str | None  # for clients to pin, if the certificate is self-signed

    @classmethod
    def from_flags(
        cls,
        home: Home,
        listen: str | None,
        tls_cert: Path | None = None,
        tls_key: Path | None = None,
        self_signed: bool = False,
        behind_proxy: bool = False,
    ) -> Self | None:
        """Validate the flags, and load or create the certificate. None means no network port."""
        if not listen:
            if tls_cert or tls_key or self_signed or behind_proxy:
                raise InvalidInputError("The options for TLS need --listen.")
            return None
        host, port = _parse_address(listen)
        if (tls_cert and self_signed) or (tls_key and not tls_cert):
            raise InvalidInputError("Pass --tls-cert with --tls-key, or else --self-signed.")
        if self_signed:
            return cls(host, port, _context(_self_signed(home), None), _fingerprint(home))
        if tls_cert:
            return cls(host, port, _context(tls_cert, tls_key), None)
        if not behind_proxy and not _is_loopback(host):
            raise InvalidInputError(
                f"Tokens and secrets would be sent to {listen} unencrypted. Pass --tls-cert"
                " and --tls-key, or --self-signed; or --behind-proxy if a proxy provides TLS."
            )
        return cls(host, port, None, None)


def _parse_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise InvalidInputError(f"Expected HOST:PORT, as in 0.0.0.0:8443, not {address!r}.")
    return host.strip("[]"), int(port)


def _is_loopback(host: str) -> bool:
    try:
        found = socket.getaddrinfo(host, None)
    except (OSError, UnicodeError) as error:
        raise InvalidInputError(f"Cannot find the address of {host}: {error}") from None
    return all(ipaddress.ip_address(address[0]).is_loopback for *_, address in found)


def _context(certificate: Path, key: Path | None) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise InvalidInputError(
            f"Cannot read the certificate {certificate} with its key, as unencrypted PEM: {error}"
        ) from None
    return context


def _fingerprint(home: Home) -> str:
    _, start, rest = home.certificate.read_text().partition(_PEM_START)
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(start + rest)).hexdigest()


def _self_signed(home: Home) -> Path:
    """Return the path of the home's own certificate, creating it the first time.

    Clients pin its fingerprint, so it is valid for any address.
    """
    if home.certificate.exists():
        return home.certificate
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = ec.generate_private_key(ec.SECP256R1())
    now = datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "jobsctl")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=3650))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("jobsctl")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    home.create()
    with private_file(home.certificate) as file:
        file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        file.write(certificate.public_bytes(Encoding.PEM))
    return home.certificate
