"""Loading a context's credentials. The only server is a stub on loopback."""

import asyncio
import base64
import json
import subprocess
from datetime import UTC, datetime

import psutil
import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from jobsctl.providers.errors import CredentialsError
from jobsctl.providers.kubernetes import credentials
from jobsctl.providers.kubernetes.api import Api
from jobsctl.providers.kubernetes.credentials import load_credentials
from tests.harness import until

VERSION = "client.authentication.k8s.io/v1"


@pytest.fixture
def kubeconfig(tmp_path, monkeypatch):
    path = tmp_path / "kubeconfig"
    monkeypatch.setenv("KUBECONFIG", str(path))

    def write(server="https://127.0.0.1:9", **entry):
        content = {
            "contexts": [{"name": "main", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": server}}],
            "users": [{"name": "u", **entry}],
        }
        path.write_text(yaml.safe_dump(content))
        return path

    return write


def plugin(script):
    return {"exec": {"apiVersion": VERSION, "command": "sh", "args": ["-c", script]}}


def write_credential(path, **status):
    path.write_text(json.dumps({"apiVersion": VERSION, "kind": "ExecCredential", "status": status}))


@pytest.mark.parametrize("source", ["data", "files", "plug-in"])
async def test_a_client_key_can_be_loaded_again_and_is_left_nowhere(kubeconfig, tmp_path, source):
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=u -keyout key -out certificate"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    key, certificate = ((tmp_path / name).read_text() for name in ("key", "certificate"))
    write_credential(tmp_path / "status", clientKeyData=key, clientCertificateData=certificate)
    users = {
        "data": {
            "client-key-data": base64.b64encode(key.encode()).decode(),
            "client-certificate-data": base64.b64encode(certificate.encode()).decode(),
        },
        "files": {"client-key": "key", "client-certificate": "certificate"},
        "plug-in": plugin(f"cat {tmp_path}/status"),
    }
    path = kubeconfig(user=users[source])
    before, scratch = path.read_text(), tmp_path / "scratch"
    for _ in range(2):
        await load_credentials("main", scratch)
    assert path.read_text() == before
    assert not list(scratch.iterdir())
    assert not [file for file in psutil.Process().open_files() if str(scratch) in file.path]


async def test_a_plug_in_that_hangs_is_killed_with_its_children(kubeconfig, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "_TIMEOUT_SECONDS", 2)
    kubeconfig(user=plugin(f"sleep 100 & echo $! >{tmp_path}/pid; wait"))
    with pytest.raises(CredentialsError, match="cannot sign in: no answer"):
        await load_credentials("main", tmp_path)
    pid = int((tmp_path / "pid").read_text())

    def is_dead():
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    await until(is_dead)


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ({"user": plugin("echo log in first >&2; exit 3")}, "returned 3. log in first"),
        ({"user": {"exec": {"apiVersion": VERSION, "command": "not-installed"}}}, "not-installed"),
        ({"token": "hidden"}, "Expected key user"),
    ],
)
async def test_an_error_is_explained_and_quotes_no_secret(kubeconfig, tmp_path, entry, reason):
    kubeconfig(**entry)
    with pytest.raises(CredentialsError, match=reason) as raised:
        await load_credentials("main", tmp_path)
    assert "hidden" not in str(raised.value)


async def test_calls_share_a_sign_in_until_it_expires_or_is_rejected(kubeconfig, tmp_path):
    async def serve(request):
        is_valid = request.headers["Authorization"] == "Bearer valid"
        return web.json_response({}, status=200 if is_valid else 401)

    status, runs = tmp_path / "status", tmp_path / "runs"
    async with RawTestServer(serve, host="127.0.0.1") as server:
        kubeconfig(str(server.make_url("")), user=plugin(f"printf . >>{runs}; cat {status}"))
        api = Api("main", tmp_path)
        try:
            write_credential(status, token="revoked")
            with pytest.raises(CredentialsError, match="rejects your credentials"):
                await api.call("GET", "/")
            assert runs.read_text() == ".."

            now = f"{datetime.now(UTC):%FT%TZ}"
            write_credential(status, token="valid", expirationTimestamp=now)
            await asyncio.gather(*(api.call("GET", "/") for _ in range(5)))
            assert runs.read_text() == "..."

            write_credential(status, token="valid")
            await asyncio.sleep(1.1)
            for _ in range(2):
                await api.call("GET", "/")
            assert runs.read_text() == "...."
        finally:
            await api.close()
