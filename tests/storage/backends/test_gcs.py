"""Cloud Storage has no emulator that works. This fake holds us to Google's documents instead."""

import hashlib
import json
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from werkzeug import Request, Response

from jobsctl.controller.app import open_controller
from jobsctl.controller.storage.job_files import StoreChoice
from jobsctl.spec import TaskSpec
from jobsctl.storage.urls import Address
from tests.providers.gcp.discovery import specification
from tests.providers.vm.serving import Server

KEY = rsa.generate_private_key(65537, 2048)
GCP = {"gcp": SimpleNamespace(needs_bucket=True)}
TASK = TaskSpec(run="true")


class FakeStorage:
    def __init__(self):
        self.buckets = {}
        self.created = []

    def answer(self, request):
        if request.path == "/token":
            return _json({"access_token": "token", "expires_in": 3600})
        assert request.headers["Authorization"].startswith("Bearer ")
        if request.path.startswith("/storage/v1/"):
            return self._on_buckets(request)
        name, _, key = request.path[1:].partition("/")
        if (objects := self.buckets.get(name)) is None:
            return Response("<Error><Code>NoSuchBucket</Code></Error>", 404)
        if not key:
            return Response("<ListBucketResult/>")
        if request.method == "PUT":
            objects[key] = request.data
        elif key not in objects:
            return Response("<Error><Code>NoSuchKey</Code></Error>", 404)
        body = objects.pop(key) if request.method == "DELETE" else objects[key]
        return Response(
            body, headers={"ETag": "1", "Last-Modified": "Thu, 1 Jan 2026 00:00:00 GMT"}
        )

    def _on_buckets(self, request):
        document, body = specification("storage"), request.json if request.data else None
        method, values = document.route(
            request.method, request.path[1:].removeprefix("storage/v1/")
        )
        document.check_request(method, values, request.args, body)
        if body:
            self.buckets[body["name"]] = {}
            self.created.append((request.args["project"], body))
        else:
            assert not self.buckets.pop(values["bucket"])
        return _json({})


def _json(body):
    return Response(json.dumps(body), content_type="application/json")


@pytest.fixture
def gcs(tmp_path, monkeypatch):
    fake = FakeStorage()
    server = Server(Request.application(fake.answer))
    url, fake.key_file = f"http://127.0.0.1:{server.port}", tmp_path / "key.json"
    pem = KEY.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    key = {"type": "service_account", "project_id": "ours", "client_email": "jobs@example.com"}
    key |= {"private_key": pem.decode(), "private_key_id": "1", "token_uri": f"{url}/token"}
    fake.key_file.write_text(json.dumps(key))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(fake.key_file))
    monkeypatch.setenv("GOOGLE_BASE_URL", url)
    yield fake
    server.close()


@pytest.fixture
async def files(installation, gcs):
    installation.home.create()
    async with open_controller(installation.home) as controller:
        yield controller.components.files


async def test_a_job_on_gcp_gets_a_private_bucket(files, gcs):
    choice = await files.choose_store(TASK, GCP)
    assert "will be created" in choice.warnings[0] and not gcs.buckets

    await files.claim(TASK, choice.store, None)
    ((project, bucket),) = gcs.created
    assert (project, f"gs://{bucket['name']}") == ("ours", choice.store)
    assert bucket["iamConfiguration"]["publicAccessPrevention"] == "enforced"
    assert await files.choose_store(TASK, GCP) == StoreChoice(choice.store)

    await files.buckets.destroy(Address.parse(choice.store))
    assert not gcs.buckets


async def test_a_users_own_login_is_told_what_to_do(files, gcs):
    gcs.key_file.write_text(json.dumps({"type": "authorized_user"}))
    assert "service account's key" in (await files.choose_store(TASK, GCP)).unserved["gcp"]


async def test_a_url_has_a_version_4_signature(files):
    (signed,) = await (await files.buckets.open("gs://ours/team")).sign("PUT", ["job-1/0"])
    url = urlsplit(signed)
    fields = {name: value for name, (value,) in parse_qs(url.query).items()}
    query = sorted(part for part in url.query.split("&") if "X-Goog-Signature" not in part)
    headers = "host:storage.googleapis.com\n"
    request = "\n".join(["PUT", url.path, "&".join(query), headers, "host", "UNSIGNED-PAYLOAD"])
    scope = fields["X-Goog-Credential"].removeprefix("jobs@example.com/")
    digest = hashlib.sha256(request.encode()).hexdigest()
    text = f"GOOG4-RSA-SHA256\n{fields['X-Goog-Date']}\n{scope}\n{digest}".encode()
    signature = bytes.fromhex(fields["X-Goog-Signature"])
    KEY.public_key().verify(signature, text, padding.PKCS1v15(), hashes.SHA256())
    assert url.path == "/ours/team/job-1/0" and int(fields["X-Goog-Expires"]) <= 7 * 86400
