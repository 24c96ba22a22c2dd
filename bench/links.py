"""What a real SSH link, or a real port-forward, costs the controller and the far side.

python -m bench links ssh
tests/providers/kubernetes/kube run .venv/bin/python -m bench links kubernetes
"""

import argparse
import asyncio
import os
import statistics
import tempfile
import time
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import asyncssh
import psutil

from jobsctl.providers.common.ssh_connection import open_connection, pinned
from jobsctl.providers.kubernetes.api import Api
from jobsctl.providers.kubernetes.portforward import open_tunnel
from tests.harness import until
from tests.providers.kubernetes.cluster import CONTEXTS, IMAGE, open_cluster
from tests.providers.vm.hosts import Network

PORT = 7000
AT_ONCE = 8  # sshd drops handshakes beyond ten
MEGABYTE = 10**6
# Stands in for the agent, which keeps one link only. It answers a number with that many bytes.
PEER = f"""\
import asyncio
async def answer(reader, writer):
    while asked := await reader.readline():
        writer.write(bytes(int(asked)))
        await writer.drain()
async def main():
    await (await asyncio.start_server(answer, "127.0.0.1", {PORT})).serve_forever()
asyncio.run(main())
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=("ssh", "kubernetes"))
    parser.add_argument("--links", type=int, default=500)


async def measure(arguments: argparse.Namespace) -> dict:
    peer, carriers = {
        "ssh": (_ssh_peer, ("sshd",)),
        "kubernetes": (_pod_peer, ("kube-apiserver", "kubelet", "containerd")),
    }[arguments.kind]
    count, us = arguments.links, psutil.Process()
    async with peer() as dial, AsyncExitStack() as links:

        async def connect():
            stream = await links.enter_async_context(dial())
            await _ask(stream, 1)
            return stream

        async def is_up():
            with suppress(OSError, EOFError):
                return await connect()

        first = await until(is_up)
        figures = {"dialling, ms": await _median_ms(connect, 20)}
        figures["a round trip, ms"] = await _median_ms(lambda: _ask(first, 1), 200)

        def usage():
            return us.memory_info().rss, us.num_fds(), time.process_time(), _memory_of(carriers)

        before, began, streams = usage(), time.monotonic(), []
        for start in range(0, count, AT_ONCE):
            streams += await asyncio.gather(*(connect() for _ in range(count)[start:][:AT_ONCE]))
        figures["links made a second"] = count / (time.monotonic() - began)
        memory, files, cpu, theirs = ((b - a) / count for a, b in zip(before, usage(), strict=True))
        figures |= {"our CPU to make one, ms": 1000 * cpu, "our open files for one": files}
        figures |= {"our memory for one, KiB": memory / 1024}
        figures |= {f"memory of {', '.join(carriers)} for one, KiB": theirs / 1024}

        cpu = time.process_time()
        for stream in streams:
            await _ask(stream, 30)
        figures["our CPU for a small message each way, ms"] = (
            1000 * (time.process_time() - cpu) / count
        )

        began = time.monotonic()
        for _ in range(25):
            await _ask(first, 20 * MEGABYTE)
        figures["one link, MB/s"] = 25 * 20 / (time.monotonic() - began)
        return figures


async def _ask(stream, size: int) -> None:
    await stream.send(b"%d\n" % size)
    for start in range(0, size, MEGABYTE):
        await stream.receive(min(size - start, MEGABYTE))


async def _median_ms(action, times: int) -> float:
    seconds = []
    for _ in range(times):
        began = time.monotonic()
        await action()
        seconds.append(time.monotonic() - began)
    return 1000 * statistics.median(seconds)


def _memory_of(names: tuple[str, ...]) -> int:
    total = 0
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            total += process.memory_full_info().pss if process.name() in names else 0
    return total


@asynccontextmanager
async def _ssh_peer():
    """Each link is a connection of its own, as to a VM."""
    key = asyncssh.generate_private_key("ssh-ed25519")
    files = {"/root/.ssh/authorized_keys": key.export_public_key().decode(), "/peer.py": PEER}
    with Network() as network:
        host = network.add("#!/bin/sh\necho yes >/ready\npython3 /peer.py\n", files=files)
        host.boot()
        await until(lambda: host.read("/ready"))
        options = await pinned(
            host.private_address,
            user="root",
            user_key=key.export_private_key().decode(),
            host_key=host.read("/etc/ssh/ssh_host_ed25519_key.pub"),
            proxy_command=None,
        )

        @asynccontextmanager
        async def dial():
            async with open_connection(
                host.private_address, sock=host.dial(22), **options
            ) as shell:
                yield await shell.channel(PORT)

        yield dial


@asynccontextmanager
async def _pod_peer():
    with tempfile.TemporaryDirectory() as scratch:
        async with open_cluster(Path(scratch)) as cluster:
            os.environ["KUBECONFIG"] = str(cluster.kubeconfig)
            await cluster.kubectl("run", "peer", "--image", IMAGE, "--", "python3", "-c", PEER)
            await cluster.kubectl("wait", "--for=condition=Ready", "pod/peer")
            api, pod = Api(CONTEXTS[0], Path(scratch)), f"{cluster.namespace}/pods/peer"
            try:
                yield lambda: open_tunnel(api, f"/api/v1/namespaces/{pod}", PORT)
            finally:
                await api.close()
