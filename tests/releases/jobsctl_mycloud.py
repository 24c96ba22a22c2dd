"""A provider that uses only what the docs of version 0.1.0 show. Its machines are processes."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager, closing, suppress

import psutil

from jobsctl.agent.options import Options, fingerprint
from jobsctl.machines import Machine, Offer
from jobsctl.providers.base import Condition, MachineState, Provider, SocketStream
from jobsctl.providers.bundle import agent_zip
from jobsctl.providers.errors import PermanentError
from jobsctl.views import Finding


class MyCloudProvider(Provider):
    display_name = "My Cloud"
    honours = frozenset({"resources.ports"})
    dial_seconds = 0.05

    async def check(self, config):
        return [Finding(True, "it can start processes")]

    async def offers(self, task, candidate):
        if candidate.region not in (None, "here"):
            raise PermanentError("its only region is `here`")
        return [Offer("mycloud", "here", price=0)]

    async def prepare(self, request):
        return json.dumps({"count": request.count})

    async def launch(self, launch):
        token = self.context.agent_token(launch.key)
        for name in launch.names:
            if not (disk := self._disk(name)).exists():
                (disk / "home").mkdir(parents=True)
                (disk / "agent.zip").write_bytes(agent_zip())
                argument = Options(str(disk), fingerprint(token), address="127.0.0.1").to_argument()
                subprocess.Popen(
                    [sys.executable, "-I", "-S", disk / "agent.zip", argument],
                    env={"PATH": os.defpath, "HOME": str(disk / "home")},
                    cwd=disk,
                    start_new_session=True,
                )
        return [Machine(name, name, "mycloud", "here") for name in launch.names]

    @asynccontextmanager
    async def connect(self, machine):
        folder = os.open(self._disk(machine.id), os.O_PATH)  # a socket's path must be short
        try:
            reader, writer = await asyncio.open_unix_connection(
                f"/proc/self/fd/{folder}/agent.sock"
            )
        finally:
            os.close(folder)
        with closing(writer):
            yield SocketStream(reader, writer)

    async def inspect(self, machine):
        if self._processes(machine):
            return MachineState(Condition.RUNNING)
        return MachineState(Condition.GONE, "its processes have ended")

    async def terminate(self, machine):
        while processes := self._processes(machine):
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            await asyncio.sleep(0.02)
        shutil.rmtree(self._disk(machine.id), ignore_errors=True)

    async def machines(self, region):
        disks = self._disk("").glob("*")
        return [Machine(disk.name, disk.name, "mycloud", "here") for disk in disks]

    def _disk(self, name):
        return self.context.home.path / "mycloud" / name

    def _processes(self, machine):
        """Those whose working directory is on the machine's disk."""
        disk = f"{self._disk(machine.id)}/"
        return [p for p in psutil.process_iter(["cwd"]) if f"{p.info['cwd']}/".startswith(disk)]
