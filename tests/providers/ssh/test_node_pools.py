"""Reading `ssh_node_pools.yaml`."""

import pytest

from jobsctl.home import Home
from jobsctl.providers.errors import PermanentError
from jobsctl.providers.ssh.node_pools import Login, find_file, read_node_pools
from jobsctl.spec import SpecError


def node_pools_of(tmp_path, text):
    (path := tmp_path / "pools.yaml").write_text(text)
    return read_node_pools(path)


def test_skypilots_format_is_read(tmp_path):
    text = """
    plain:
      hosts: [192.0.2.1, "2001:db8::1"]
    mixed:
      user: root
      identity_file: /keys/all
      password:
      hosts:
        - box
        - {ip: 192.0.2.2, user: alice, identity_file: own-key, password: hunter2}
    """
    node_pools = node_pools_of(tmp_path, text)
    assert node_pools["plain"].logins == [Login("192.0.2.1"), Login("2001:db8::1")]
    assert node_pools["mixed"].logins == [
        Login("box", "root", "/keys/all"),
        Login("192.0.2.2", "alice", str(tmp_path / "own-key")),
    ]
    assert node_pools["mixed"].has_password and "hunter2" not in repr(node_pools)


@pytest.mark.parametrize(
    ("hosts", "message"),
    [
        ("[]", "hosts"),
        ("[a, a]", "repeats 'a'"),
        ("['a; b']", "expected an address"),
        ("[-v]", "expected an address"),
        ("[{ip: a, user: 'x y'}]", "expected a user's name"),
        ("[{ip: a, usr: x}]", "unknown key"),
    ],
)
def test_a_mistake_is_given_with_its_line(tmp_path, hosts, message):
    with pytest.raises(SpecError, match=rf"pools.yaml:2.*{message}"):
        node_pools_of(tmp_path, f"lab:\n  hosts: {hosts}\n")


def test_our_own_file_comes_before_skypilots(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("JOBSCTL_SSH_POOLS", raising=False)
    home = Home(tmp_path)
    with pytest.raises(PermanentError, match=f"write .* in {tmp_path}/ssh_node_pools.yaml"):
        read_node_pools(find_file(home))
    for path in (tmp_path / ".sky" / "ssh_node_pools.yaml", tmp_path / "ssh_node_pools.yaml"):
        path.parent.mkdir(exist_ok=True)
        path.touch()
        assert find_file(home) == path
