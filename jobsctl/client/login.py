"""The client's login: which controller it talks to, and with what token."""

import ipaddress
import json
import os
import re
import ssl
from dataclasses import asdict, dataclass, field, replace

import aiohttp
from yarl import URL

from jobsctl.errors import InvalidInputError, JobsctlError
from jobsctl.home import Home, private_file


@dataclass(frozen=True)
class Login:
    """The address of a remote controller, the token for it, and how to trust its certificate."""

    endpoint: str
    token: str = field(default="", repr=False)
    fingerprint: str | None = None  # SHA-256 of the one certificate to accept
    ca_file: str | None = None

    def __post_init__(self) -> None:
        _check_endpoint(self.endpoint)
        if not re.fullmatch(r"[!-~]*", self.token):
            raise InvalidInputError("That is not a token: it has spaces or special characters.")
        if (self.fingerprint or self.ca_file) and URL(self.endpoint).scheme != "https":
            raise InvalidInputError("Only an https:// endpoint has a certificate.")
        if self.fingerprint and not re.fullmatch("[0-9a-f]{64}", self.fingerprint):
            raise InvalidInputError("A fingerprint is 64 hexadecimal digits.")

    def tls(self) -> "aiohttp.Fingerprint | ssl.SSLContext | bool":
        """Return the value for aiohttp's `ssl` argument."""
        if self.fingerprint:
            return aiohttp.Fingerprint(bytes.fromhex(self.fingerprint))
        try:
            return ssl.create_default_context(cafile=self.ca_file) if self.ca_file else True
        except OSError as error:
            raise InvalidInputError(f"Cannot read the CA file {self.ca_file}: {error}") from None


def current_login(home: Home) -> Login | None:
    """Return the login to use, or None for the home's own controller.

    A stored token is sent only to the endpoint that it was stored for.
    """
    login = stored_login(home)
    endpoint, token = configured_endpoint(home)
    if endpoint and (not login or login.endpoint != endpoint):
        login = Login(endpoint)
    return login and replace(
        login,
        token=os.environ.get("JOBSCTL_TOKEN") or token or login.token,
        fingerprint=os.environ.get("JOBSCTL_FINGERPRINT") or login.fingerprint,
    )


def configured_endpoint(home: Home) -> tuple[str | None, str | None]:
    """Return the endpoint that the environment or config sets, and the config's token."""
    if endpoint := os.environ.get("JOBSCTL_ENDPOINT"):
        return endpoint.rstrip("/"), None
    # The parser is slow to import, so first check that the key is there at all.
    if not home.config.is_file() or b"api_server" not in home.config.read_bytes():
        return None, None
    from jobsctl.spec import read_config

    if not (server := read_config(home.config).api_server).endpoint:
        return None, None
    token = server.service_account_token
    return server.endpoint.rstrip("/"), token.get_secret_value() if token else None


def stored_login(home: Home) -> Login | None:
    """Return what `jobsctl login` has saved, if anything."""
    if not home.login.is_file():
        return None
    try:
        return Login(**json.loads(home.login.read_bytes()))
    except (ValueError, TypeError):
        raise JobsctlError(f"{home.login} is damaged. Run `jobsctl login` again.") from None


def store_login(home: Home, login: Login) -> None:
    home.create()
    with private_file(home.login) as file:
        file.write(json.dumps(asdict(login), indent=2).encode())


def _check_endpoint(endpoint: str) -> None:
    try:
        url = URL(endpoint)
        is_valid = url.scheme in ("http", "https") and url.host and not url.user and url.port
    except ValueError:
        is_valid = False
    if not is_valid or url.path_qs not in ("", "/"):
        raise InvalidInputError(f"Expected an endpoint like https://HOST:8443, not {endpoint!r}.")
    if url.scheme == "http" and not _is_loopback(url.host or ""):
        raise InvalidInputError(f"Your token would go to {endpoint} unencrypted. Use https://.")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
