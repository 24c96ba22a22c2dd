"""Credentials, and what `check` says."""

import json

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from jobsctl.providers.errors import CredentialsError
from tests.providers.gcp.rig import log_in


async def complaint(account):
    (finding,) = await account.check()
    assert not finding.works
    return finding.message


async def test_a_missing_or_refused_login_says_how_to_log_in(paper_gcp, account):
    log_in(paper_gcp, "revoked")
    assert "refused the credentials" in await complaint(account)
    paper_gcp.login.write_text('{"type": "unheard-of"}')
    assert "cannot read" in await complaint(account)
    paper_gcp.login.unlink()
    assert await complaint(account) == (
        "there are no Google credentials; run `gcloud auth application-default login`"
    )
    log_in(paper_gcp)
    assert [finding.works for finding in await account.check()] == [True]


async def test_the_project_may_be_the_one_that_gcloud_has(paper_gcp, account, monkeypatch):
    monkeypatch.delenv("GOOGLE_CLOUD_PROJECT")
    assert "gcloud config set project" in await complaint(account)
    folder = paper_gcp.login.parent
    (folder / "active_config").write_text("work")
    (folder / "configurations").mkdir()
    (folder / "configurations" / "config_work").write_text("[core]\nproject = work-project\n")
    (finding,) = await account.check()
    assert finding.works and "work-project" in finding.message


async def test_a_service_accounts_key_brings_its_project(paper_gcp, account, monkeypatch):
    monkeypatch.delenv("GOOGLE_CLOUD_PROJECT")
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    login = {"type": "service_account", "project_id": "key-project", "client_email": "a@b"}
    login |= {"private_key": key.decode(), "token_uri": f"{paper_gcp.url}/token"}
    paper_gcp.login.write_text(json.dumps(login))
    (finding,) = await account.check()
    assert finding.works and "key-project" in finding.message


async def test_check_names_the_api_or_role_that_is_missing(paper_gcp, account):
    paper_gcp.fail("regions.list", 403, "accessNotConfigured", times=1)
    assert "gcloud services enable compute.googleapis.com" in await complaint(account)
    paper_gcp.denied.add("compute.firewalls.create")
    message = await complaint(account)
    assert "compute.firewalls.create" in message and "roles/compute.securityAdmin" in message


async def test_a_token_that_is_refused_is_replaced(paper_gcp, account):
    (machine,) = await account.launch()
    paper_gcp.access_token = "another"
    with pytest.raises(CredentialsError, match="application-default login"):
        await account.provider.machines(machine.region)
    assert await account.provider.machines(machine.region) == [machine]
