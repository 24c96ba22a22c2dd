"""Clients of a controller on the network: logging in, TLS, restarts and versions."""

import asyncio
import json
import os
import secrets
import subprocess
import sys

import pytest

import jobsctl
from jobsctl.client import daemon
from jobsctl.client.login import Login, current_login, store_login
from jobsctl.home import Home
from jobsctl.server.tls import ListenConfig
from tests.harness import AWAIT_GO, COMMAND, is_alive, until
from tests.team import as_version, cli, open_team

HOST = "10.214.0.1"


@pytest.fixture
def two_networks():
    """Two new namespaces that lead only to each other, as prefixes for commands."""
    if os.geteuid():
        pytest.skip("network namespaces need root")
    server, laptops = (f"jobsctl-{secrets.token_hex(4)}" for _ in range(2))
    script = f"""
        ip netns add {server}; ip netns add {laptops}
        ip -n {server} link add eth0 type veth peer name eth0 netns {laptops}
        ip -n {server} address add {HOST}/24 dev eth0; ip -n {server} link set eth0 up
        ip -n {laptops} address add 10.214.0.2/24 dev eth0; ip -n {laptops} link set eth0 up
        ip -n {server} link set lo up
    """
    try:
        subprocess.run(["bash", "-ec", script], check=True)
        yield [("ip", "netns", "exec", name) for name in (server, laptops)]
    finally:
        for name in (server, laptops):
            subprocess.run(["ip", "netns", "delete", name])


@pytest.mark.hosts
async def test_two_users_submit_follow_and_cancel_over_tls(two_networks, tmp_path):
    server, laptops = two_networks
    make = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=controller"]
    files = ["-keyout", "key.pem", "-out", "cert.pem", "-addext", f"subjectAltName=IP:{HOST}"]
    subprocess.run([*make, *files], cwd=tmp_path, check=True, capture_output=True)
    flags = ("--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem")

    def command(user, *arguments):
        return [*laptops, "env", f"JOBSCTL_HOME={tmp_path / user}", COMMAND, *map(str, arguments)]

    def run(user, *arguments, code=0, input=""):
        done = subprocess.run(
            command(user, *arguments), cwd=tmp_path, input=input, capture_output=True, text=True
        )
        assert done.returncode == code, done.stderr
        return done.stdout + done.stderr

    async with open_team(tmp_path, prefix=server, host=HOST, flags=flags) as team:
        (tmp_path / "code").mkdir()
        (tmp_path / "code" / "main.sh").write_text("echo hello from $SKYPILOT_USER; sleep 600")
        team.owner.write("job.yaml", {"workdir": "code", "run": "bash main.sh"})
        assert "Cannot trust" in run("alice", "login", team.endpoint, input="x", code=1)
        following = {}
        for user in ("alice", "bob"):
            token = team.owner.cli("token", "create", user).stdout
            assert f"as {user}" in run(
                user, "login", team.endpoint, "--ca-file", "cert.pem", input=token
            )
            following[user] = await asyncio.create_subprocess_exec(
                *command(user, "submit", "-y", "job.yaml"), cwd=tmp_path, stdout=subprocess.PIPE
            )
            await following[user].stdout.readuntil(f"hello from {user}\n".encode())

        queue = json.loads(run("bob", "queue", "-o", "json"))
        assert [(job["id"], job["user"]) for job in queue] == [(2, "bob"), (1, "alice")]
        assert "only to alice and admins" in run("bob", "cancel", "-y", 1, code=2)
        for job_id, user in enumerate(following, start=1):
            run(user, "cancel", "-y", job_id)
            assert await following[user].wait() == 103
            assert not Home(tmp_path / user).database.exists()


@pytest.mark.slow
async def test_a_client_resumes_across_a_crash(own_team):
    alice = await own_team.member("alice")
    job = await alice.submit(f"seq 3; {AWAIT_GO}; seq 4 6")
    lines = job.logs()
    assert [await anext(lines) for _ in range(3)] == ["1", "2", "3"]
    waiting = asyncio.create_task(job.wait())
    own_team.kill()
    submitting = asyncio.create_task(alice.submit("true"))
    (alice.path / "go").touch()
    await own_team.start()
    assert [line async for line in lines] == ["4", "5", "6"]
    assert (await waiting).status == "SUCCEEDED"
    later = await submitting
    assert [info.id for info in await alice.client.jobs()] == [later.id, job.id]


@pytest.mark.slow
async def test_logging_in_and_out(team):
    laptop = {"env": {"JOBSCTL_HOME": str(team.owner.path / "laptop")}}
    token = team.owner.cli("token", "create", "erin", "--expires", "1d").stdout

    def login(fingerprint, text, check):
        arguments = ("login", team.endpoint, "--fingerprint", fingerprint)
        return team.owner.cli(*arguments, stdin=None, input=text, check=check, **laptop).stderr

    assert "fingerprint" in login("0" * 64, token, check=1)
    assert "revoked" in login(team.fingerprint, "wrong", check=1)
    assert "as erin (user)" in login(team.fingerprint, token, check=0)
    assert "knows you as erin" in team.owner.cli("controller", "status", **laptop).stdout
    assert "Only an admin" in team.owner.cli("token", "list", check=2, **laptop).stderr
    row = team.owner.cli("token", "list").stdout.splitlines()[-1].split()
    assert row[1:3] == ["erin", "user"]
    team.owner.cli("token", "revoke", row[0])
    assert "revoked" in team.owner.cli("queue", check=1, **laptop).stderr
    team.owner.cli("logout", **laptop)
    assert "Not running" in team.owner.cli("controller", "status", check=1, **laptop).stdout


def test_a_stored_token_goes_only_to_its_own_endpoint(tmp_path, monkeypatch):
    store_login(home := Home(tmp_path), stored := Login("https://one.test", "of-one"))
    assert current_login(home) == stored and home.login.stat().st_mode & 0o077 == 0
    home.config.write_text(
        "api_server: {endpoint: 'https://two.test/', service_account_token: of-two}"
    )
    assert current_login(home) == Login("https://two.test", "of-two")
    monkeypatch.setenv("JOBSCTL_ENDPOINT", "https://three.test")
    assert current_login(home) == Login("https://three.test")


@pytest.mark.parametrize(
    "endpoint",
    ["http://10.214.0.1", "one.test", "https://a:b@one.test", "https://[", "https://one.test/x"],
)
def test_a_client_refuses_an_endpoint_that_is_malformed_or_unencrypted(endpoint):
    with pytest.raises(jobsctl.InvalidInputError):
        Login(endpoint)


def test_only_loopback_goes_without_tls(tmp_path):
    home = Home(tmp_path)
    for address in ("0.0.0.0:8443", "[::]:8443", f"{HOST}:8443"):
        with pytest.raises(jobsctl.InvalidInputError, match="unencrypted"):
            ListenConfig.from_flags(home, address)
        assert ListenConfig.from_flags(home, address, behind_proxy=True).tls is None
    assert ListenConfig.from_flags(home, "127.0.0.1:8443").tls is None


@pytest.mark.parametrize(
    ("version", "advice"), [("0.0.9", "this client"), ("99.0", "the controller")]
)
async def test_another_release_is_told_what_to_upgrade(team, version, advice):
    token = (await team.token("alice"))["token"]
    status, text = await team.ask("GET", "/v1/jobs", token, headers={"Jobsctl-Version": version})
    assert status == 426 and f"Upgrade {advice}" in text and json.loads(text)["replace"] is None


@pytest.mark.slow
async def test_a_controller_of_an_older_install_is_replaced(installation):
    environment = os.environ | {"JOBSCTL_HOME": str(installation.home.path)}
    old = subprocess.Popen([*as_version("0.0.9"), "controller", "run"], env=environment)
    await until(lambda: daemon.is_listening(installation.home))
    submit = [
        *as_version("0.0.9"),
        "submit",
        "-dy",
        "--",
        f"echo $$ >> {installation.path}/pids; sleep 600",
    ]
    subprocess.run(submit, env=environment, check=True)
    (pid,) = await until(installation.pids)

    assert "RUNNING" in installation.cli("queue").stdout
    assert old.wait(60) == 0 and is_alive(pid)
    assert (await installation.client.api.call("GET", "/v1/controller"))[
        "version"
    ] == jobsctl.__version__


@pytest.mark.slow
async def test_a_listening_controller_takes_over_and_exits_when_idle(installation):
    job = await installation.submit(AWAIT_GO)
    flags = ("--listen", "127.0.0.1:0", "--exit-when-idle", "0.02")
    running = asyncio.create_task(cli(installation, "controller", "run", *flags, check=10))
    await until(lambda: "Stopped" in installation.home.controller_log.read_text())
    await until(lambda: daemon.is_listening(installation.home))
    (installation.path / "go").touch()
    assert f'"job": {job.id}, ' in (await running).stderr


@pytest.mark.slow
async def test_the_systemd_unit_quotes_what_it_is_given(installation):
    home = installation.path / 'a "home" of 100%'
    flags = ("--listen", "0.0.0.0:8443", "--self-signed", "--print")
    unit = installation.cli("controller", "install", *flags, env={"JOBSCTL_HOME": str(home)}).stdout
    assert f'ExecStart="{sys.executable}"' in unit and '"0.0.0.0:8443" "--self-signed"\n' in unit
    assert r'a \"home\" of 100%%"' in unit and "KillMode=process" in unit
    assert (
        "unencrypted"
        in installation.cli("controller", "install", *flags[:2], "--print", check=2).stderr
    )
