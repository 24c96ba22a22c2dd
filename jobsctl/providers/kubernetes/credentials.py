"""Loads a context's credentials with kubernetes-asyncio, and loads them again when they expire."""

import asyncio
import base64
import math
import os
import secrets
import ssl
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import psutil

from jobsctl.providers.common.sdk import Json, import_sdk
from jobsctl.providers.errors import CredentialsError, describe
from jobsctl.providers.kubernetes.kubeconfig import read_kubeconfig, search_path

_TIMEOUT_SECONDS = 45
_RENEWAL_MARGIN = 30
_PLUGIN_VARIABLE = "JOBSCTL_EXEC_PLUGIN"  # identifies the processes of one run of a plug-in


@dataclass
class Credentials:
    """An API server's address, and what authenticates a request to it until `expires`."""

    server: str
    options: dict[str, Any] = field(repr=False)  # for aiohttp
    expires: float

    def expire_in(self, seconds: float) -> None:
        self.expires = min(self.expires, time.time() + seconds)


async def load_credentials(context: str, scratch: Path) -> Credentials:
    """Load the context's credentials, running its exec plug-in if it has one.

    Python reads certificates only from files, so they are in `scratch` until this returns.
    """
    kubeconfig = read_kubeconfig()
    if context not in kubeconfig.namespaces:
        raise CredentialsError(f"{search_path()} has no context {context}")
    sdk = await import_sdk("kubernetes_asyncio")
    loaded, expiry = sdk.client.Configuration(), math.inf
    scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with TemporaryDirectory(dir=scratch) as directory:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                if kubeconfig.files:
                    expiry = await _load(sdk.config, kubeconfig.files, context, loaded, directory)
                else:
                    sdk.config.load_incluster_config(loaded)
            options = _request_options(loaded)
    except Exception as error:  # the library raises all kinds for a malformed kubeconfig
        raise CredentialsError(f"cannot sign in: {describe(error)}") from error
    # At least a second, for plug-ins that return the same token until it has expired.
    return Credentials(loaded.host, options, max(expiry - _RENEWAL_MARGIN, time.time() + 1))


async def _load(config: Any, files: list[Path], context: str, into: Any, directory: str) -> float:
    """Fill in the library's `Configuration`, and return when its credentials expire.

    Unlike `load_kube_config`, this gives the library no keys to write: it would keep each file
    open and reuse its name for the life of the process.
    """
    paths = os.pathsep.join(map(str, files))
    merged = (await asyncio.to_thread(config.kube_config.KubeConfigMerger, paths)).config
    for entry in merged.value["users"] + merged.value["clusters"]:
        entry.name = f"{entry.path}/{entry.value.get('name')}"  # or errors would quote its secrets
    names = merged["contexts"].get_with_name(context)["context"]
    cluster = merged["clusters"].get_with_name(names["cluster"])["cluster"].value
    entry = merged["users"].get_with_name(names.safe_get("user"), safe=True)
    user, expiry = entry["user"].value if entry else {}, math.inf
    if user.get("exec"):
        plugin = config.exec_provider.ExecProvider(entry["user"]["exec"])
        expiry = await _run_plugin(plugin, user)
    for section in (cluster, user):
        for key in ("certificate-authority", "client-certificate", "client-key"):
            if data := section.pop(f"{key}-data", None):
                section[key] = os.path.join(directory, key)
                Path(section[key]).write_bytes(base64.b64decode(data))
    await config.load_kube_config_from_dict(merged, context, into)
    return expiry


async def _run_plugin(plugin: Any, user: Json) -> float:
    """Replace the user's `exec` with the credentials that it returns, and return their expiry."""
    plugin.env[_PLUGIN_VARIABLE] = marker = secrets.token_hex(8)
    try:
        status = await plugin.run()
    except asyncio.CancelledError:  # the library would leave it running
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get(_PLUGIN_VARIABLE) == marker:
                    process.kill()
        raise
    del user["exec"]
    if token := status.get("token"):
        user["token"] = token
    if key := status.get("clientKeyData"):
        user["client-key-data"] = base64.b64encode(key.encode())
        user["client-certificate-data"] = base64.b64encode(status["clientCertificateData"].encode())
    expiry = status.get("expirationTimestamp")
    return datetime.fromisoformat(expiry).timestamp() if expiry else math.inf


def _request_options(loaded: Any) -> dict[str, Any]:
    # Not the default context, whose strict checks reject the CA of many clusters.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not loaded.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    elif loaded.ssl_ca_cert:
        tls.load_verify_locations(loaded.ssl_ca_cert)
    else:
        tls.load_default_certs()
    if loaded.cert_file:
        tls.load_cert_chain(loaded.cert_file, loaded.key_file)
    server, token = urlsplit(loaded.host), loaded.api_key.get("BearerToken")
    default_proxy = None if proxy_bypass(server.netloc) else getproxies().get(server.scheme)
    return {
        "ssl": tls,
        "server_hostname": loaded.tls_server_name,
        "proxy": loaded.proxy or default_proxy,
        "headers": {"Authorization": token.strip()} if token else {},
    }
