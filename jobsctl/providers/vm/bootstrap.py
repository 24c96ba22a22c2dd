"""The inside of one machine, over SSH: the first contact, the agent, and what the agent left."""

import base64
import io
import json
import shlex
import tarfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace

from jobsctl.agent.options import Options, fingerprint
from jobsctl.machines import Machine
from jobsctl.protocol import messages
from jobsctl.protocol.messages import Output, ProtocolError, StatusReport
from jobsctl.protocol.node_layout import REPORT, output_file
from jobsctl.providers.base import Context, Stream
from jobsctl.providers.bundle import agent_zip
from jobsctl.providers.common import keys, ssh_connection
from jobsctl.providers.errors import describe
from jobsctl.providers.vm.boot import DIRECTORY, LOGIN, REGISTRY_DIRECTORY
from jobsctl.providers.vm.instances import InstanceStatus
from jobsctl.providers.vm.records import Record, Records

# Below the range that the kernel hands out, and away from the ports that jobs tend to choose.
AGENT_OPTIONS = Options(f"{DIRECTORY}/agent", token_fingerprint="", port=27183)


@dataclass
class Guest:
    context: Context
    records: Records
    machine: Machine
    record: Record
    sighting: InstanceStatus | None = None
    sighted_at: float = 0
    unlisted_seconds: float = 0
    # From the machine's `state` file: waiting, busy, failed, up or ended.
    state: str = ""
    detail: str = ""
    fault: str = ""  # why SSH last failed
    was_woken: bool = False  # started again, to read its disk

    @property
    def address(self) -> str | None:
        if not (seen := self.sighting):
            return None
        return seen.private_address if self.record.access.internal else seen.public_address

    async def run_as_root(self, command: str, input: bytes = b"") -> str:
        async with self._shell() as shell:
            return (await shell.run(_as_root(command), input)).decode(errors="replace")

    @asynccontextmanager
    async def agent(self, options: Options) -> AsyncIterator[Stream]:
        async with self._shell() as shell:
            try:
                channel = await shell.channel(options.port or 0)
            except ssh_connection.NotListeningError:
                await self._follow_boot(shell, options)
                raise
            self.state = "up"
            if not self.record.came_up:
                self.record.came_up = True
                await self.records.save(self.machine.name, self.record)
            yield channel

    async def last_words(self, attempt: int, offset: int) -> AsyncIterator[Output | StatusReport]:
        def read(name: str, start: int = 0) -> str:
            path = f"{AGENT_OPTIONS.directory}/{name}"
            return _as_root(f"[ ! -e {path} ] || tail -c +{start + 1} {path}")

        async with self._shell() as shell:
            async for chunk in shell.stream(read(output_file(attempt), offset)):
                yield Output(attempt, offset, chunk)
                offset += len(chunk)
            with suppress(ProtocolError):
                if isinstance(
                    report := messages.decode(await shell.run(read(REPORT))), StatusReport
                ):
                    yield report

    @asynccontextmanager
    async def _shell(self) -> AsyncIterator[ssh_connection.Shell]:
        try:
            if not self.record.host_key:
                await self._learn_host_key()
            assert self.record.host_key
            async with self._open(self.record.host_key) as shell:
                self.fault = ""
                yield shell
        except OSError as error:
            self.fault = describe(error)
            raise

    async def _learn_host_key(self) -> None:
        introduction = keys.introduction_key(self.context, self.machine.launch_key)
        async with self._open(introduction.public) as shell:
            own_key = await shell.run("cat /etc/ssh/ssh_host_ed25519_key.pub")
        self.record.host_key = " ".join(own_key.decode().split()[:2])
        await self.records.save(self.machine.name, self.record)

    @asynccontextmanager
    async def _open(self, host_key: str) -> AsyncIterator[ssh_connection.Shell]:
        access, host = self.record.access, self.address
        if not host:
            raise OSError(f"it has no {'private' if access.internal else 'public'} address")
        options = await ssh_connection.pinned(
            host,
            user=LOGIN,
            user_key=keys.controller_key(self.context).private,
            host_key=host_key,
            proxy_command=access.proxy_command,
        )
        async with ssh_connection.open_shell(host, **options) as shell:
            yield shell

    async def _follow_boot(self, shell: ssh_connection.Shell, options: Options) -> None:
        state = (await shell.run(f"cat {DIRECTORY}/state")).decode(errors="replace")
        self.state, _, self.detail = state.strip().partition(" ")
        if self.state == "waiting":
            unpack = f"tar -xm -C / && touch {DIRECTORY}/delivered"
            command = _as_root(f"[ -e {DIRECTORY}/delivered ] || {{ {unpack}; }}")
            await shell.run(command, await self._parcel(options))

    async def _parcel(self, options: Options) -> bytes:
        """What is too large for user data, or too secret."""
        access = self.record.access
        options = replace(
            options,
            token_fingerprint=fingerprint(self.context.agent_token(self.machine.launch_key)),
            address=(self.sighting and self.sighting.private_address) or options.address,
        )
        parcel = {
            f"{DIRECTORY}/agent.zip": (0o644, agent_zip()),
            f"{DIRECTORY}/options.json": (0o644, options.to_argument().encode()),
        }
        if access.has_peers:
            key = keys.peer_key(self.context, access.job_id, access.task_index)
            parcel[f"{DIRECTORY}/peer-key"] = 0o600, key.private.encode()
            parcel[f"{DIRECTORY}/peer-key.pub"] = 0o644, f"{key.public}\n".encode()
        if access.has_image:
            secrets = await self.context.job_secrets(access.job_id, access.task_index)
            parcel[f"{REGISTRY_DIRECTORY}/config.json"] = 0o600, _docker_config(secrets)
        return tar_of(parcel)


def tar_of(files: Mapping[str, tuple[int, bytes]]) -> bytes:
    """By path: the mode, and the content."""
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for path, (mode, content) in files.items():
            member = tarfile.TarInfo(path.lstrip("/"))
            member.size, member.mode = len(content), mode
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def _as_root(command: str) -> str:
    return f"sudo -n sh -c {shlex.quote(command)}"


def _docker_config(secrets: dict[str, str]) -> bytes:
    server, user, password = (
        secrets.get(f"SKYPILOT_DOCKER_{part}", "") for part in ("SERVER", "USERNAME", "PASSWORD")
    )
    if server in ("", "docker.io"):
        server = "https://index.docker.io/v1/"  # the name under which Docker looks for its own hub
    login = {"auth": base64.b64encode(f"{user}:{password}".encode()).decode()}
    return json.dumps({"auths": {server: login} if password else {}}).encode()
