"""Two hosts with a real sshd and a user without sudo, and a home directory that knows them."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from tests.harness import until
from tests.providers.vm.hosts import Host, Network

BOOT = """#!/bin/bash
useradd -m -s /bin/bash -p '*' alice
install -D -o alice -m 600 /key.pub /home/alice/.ssh/authorized_keys
sed -i '1i echo Welcome to the lab' /home/alice/.bashrc
echo 'PATH=/opt/lab/bin:$PATH' >>/home/alice/.profile
echo yes >/ready
"""
NVIDIA_SMI = "#!/bin/sh\nfor i in 0 1; do echo 'NVIDIA H100 80GB HBM3, 81559'; done\n"


@dataclass
class Lab:
    """`inner` has two GPUs, and is reached only by a jump through `gate`."""

    gate: Host
    inner: Host
    home: Path

    def write_node_pools(self, node_pools):
        (self.home / ".sky" / "ssh_node_pools.yaml").write_text(yaml.safe_dump(node_pools))

    def leftovers(self):
        living = "ps -u alice -o state=,comm= | grep -v -e ^Z -e sshd | cut -c3-"
        script = f"ls -A /home/alice | grep jobsctl; {living}"
        return [line for host in (self.gate, self.inner) for line in host.run(script).split()]


@pytest.fixture
async def lab(tmp_path, monkeypatch):
    home = tmp_path / "user"
    (ssh := home / ".ssh").mkdir(parents=True)
    (home / ".sky").mkdir()
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", ssh / "lab"], check=True)
    files = {"/key.pub": (ssh / "lab.pub").read_text()}
    monkeypatch.setenv("HOME", str(home))
    for name in ("JOBSCTL_SSH_POOLS", "SSH_AUTH_SOCK"):
        monkeypatch.delenv(name, raising=False)
    with Network() as network:
        gate = network.add(BOOT, files=files)
        inner = network.add(BOOT, files=files | {"/opt/lab/bin/nvidia-smi": NVIDIA_SMI})
        gate.boot()
        inner.boot()
        inner.disconnect()
        await until(lambda: gate.read("/ready") and inner.read("/ready"))
        known = {gate.public_address: gate, inner.private_address: inner}
        key = "/etc/ssh/ssh_host_ed25519_key.pub"
        (ssh / "known_hosts").write_text("".join(f"{a} {h.read(key)}" for a, h in known.items()))
        (ssh / "config").write_text(
            f"Host gate\n HostName {gate.public_address}\n"
            f"Host inner\n HostName {inner.private_address}\n ProxyJump gate\n"
            "Host *\n User alice\n IdentityFile ~/.ssh/lab\n ForwardAgent yes\n RequestTTY force\n"
        )
        lab = Lab(gate, inner, home)
        node_pools = {"lab": ["inner", "gate"], "far": ["inner"], "near": ["gate"]}
        lab.write_node_pools({name: {"hosts": hosts} for name, hosts in node_pools.items()})
        yield lab


@pytest.fixture
def lab_installation(lab, installation):
    """The hosts outlast the installation, which has nodes to remove from them."""
    return installation
