"""The provider protocol, for named groups of hosts."""

import asyncio
import base64
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, replace

from pydantic import TypeAdapter

from jobsctl.agent.options import Options, fingerprint
from jobsctl.agent.workspace.paths import leaves_home
from jobsctl.aio.tasks import Supervisor
from jobsctl.machines import Launch, Machine, Offer
from jobsctl.protocol import messages
from jobsctl.protocol.messages import Output, ProtocolError, StatusReport
from jobsctl.protocol.node_layout import REPORT, output_file
from jobsctl.providers.base import Condition, Context, LaunchRequest, MachineState, Provider, Stream
from jobsctl.providers.common.capacity import Share
from jobsctl.providers.common.reservations import Reservations
from jobsctl.providers.errors import CapacityError, PermanentError, all_of, describe
from jobsctl.providers.local.provider import absolute_mounts
from jobsctl.providers.ssh.allocation import Allocation, seat
from jobsctl.providers.ssh.config import SshConfig
from jobsctl.providers.ssh.host import Facts, Host, UnreachableError
from jobsctl.providers.ssh.node_pools import VARIABLE, Group, Login, groups_file, read_groups
from jobsctl.providers.vm.pacing import RateLimit
from jobsctl.providers.vm.records import replace_file
from jobsctl.spec import Candidate, Config, SpecError, TaskSpec
from jobsctl.views import Finding


@dataclass(frozen=True)
class _Node:
    """The exact request for one node. A copy is kept for as long as the host may hold anything."""

    machine: Machine
    seat: Allocation
    address: str
    search_path: str
    private_paths: list[str]
    patience: float  # how long its removal waits for an unreachable host
    abandoned: bool = False  # no job waits for it, and it is removed when its host is back


_NODE = TypeAdapter(_Node)
_NODES = TypeAdapter(list[_Node])


class SshProvider(Provider):
    display_name = "SSH"
    honours = frozenset({"config.ssh.allowed_node_pools", "config.ssh.remote_identity"})
    credential_env_vars = (VARIABLE,)
    dial_seconds = 0.2

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._records = context.home.path / "machines" / "ssh"
        self._nodes: dict[str, _Node] = {}
        self._set_aside: Reservations[Allocation] = Reservations(context.capacity_freed)
        self._hosts: dict[Login, Host] = {}
        self._background = Supervisor()
        # Hosts may share a jump host, whose sshd drops callers once ten are logging in.
        self._dials = RateLimit(burst=8, per_second=4)

    async def open(self) -> None:
        for path in self._records.glob("*.json"):
            self._nodes[path.stem] = _NODE.validate_json(path.read_bytes())

    async def close(self) -> None:
        await self._background.close()

    async def check(self, config: Config) -> Sequence[Finding]:
        groups, findings, connections = self._groups(config), [], Supervisor()
        for host in self._hosts.values():
            host.reconsider()
        # Dialled afresh: a connection that is open says nothing of today's keys and config.
        places = [(name, login) for name, group in groups.items() for login in group.logins]
        try:
            hosts = (Host(login, self._dials, connections) for _, login in places)
            answers = await asyncio.gather(*map(_facts_or_fault, hosts))
        finally:
            await connections.close()
        for (name, login), facts in zip(places, answers, strict=True):
            said = f" has {facts.capacity}" if isinstance(facts, Facts) else f": {facts}"
            findings.append(Finding(isinstance(facts, Facts), f"ssh/{name}: {login.host}{said}"))
        unused = "`password` has no effect, as jobsctl logs in by key and needs no sudo"
        names = (name for name, group in groups.items() if group.has_password)
        return findings + [Finding(False, f"ssh/{name}: {unused}") for name in names]

    async def offers(self, task: TaskSpec, candidate: Candidate) -> Sequence[Offer]:
        if outside := next(filter(leaves_home, task.file_mounts), None):
            raise PermanentError(f"the mount at {outside} is outside the node's home")
        groups = self._groups(task.config, candidate.region)
        surveys = await asyncio.gather(*(self._survey(g, candidate.zone) for g in groups.values()))
        accelerator = str(candidate.accelerator) if candidate.accelerator else None
        offers, reasons = [], []
        for name, hosts in zip(groups, surveys, strict=True):
            try:
                if not hosts:
                    raise CapacityError(f"there is no host {candidate.zone}")
                seat(task, candidate, task.num_nodes, hosts)
            except CapacityError as error:
                reasons.append(f"in {name}, {error}")
            else:
                place = "ssh", name, candidate.zone
                offers.append(Offer(*place, None, candidate.use_spot, 0, accelerator))
        if not offers:
            raise PermanentError("; ".join(reasons))
        return offers

    async def prepare(self, request: LaunchRequest) -> str:
        task, names, region = request.task, request.names, request.offer.region
        hosts = await self._survey(self._groups(task.config, region)[region], request.offer.zone)
        held = {name: node.seat for name, node in self._nodes.items()} | self._set_aside.by_machine
        taken = (each for name, each in held.items() if name not in names)
        seats = seat(task, request.candidate, request.count, hosts, taken)
        self._set_aside.add(dict(zip(names, seats, strict=True)))

        def plan(name: str, seat: Allocation) -> _Node:
            login, facts = seat.login, hosts[seat.login]
            assert isinstance(facts, Facts)
            return _Node(
                Machine(name, f"{login.host}:{facts.directory}/.{name}", "ssh", region),
                seat,
                login.peer_address or facts.address,
                facts.search_path,
                absolute_mounts(task),
                task.config.jobs.unreachable_timeout,
            )

        return _NODES.dump_json(list(map(plan, names, seats))).decode()

    async def launch(self, launch: Launch) -> Sequence[Machine]:
        nodes = _NODES.validate_json(launch.request)
        for node in nodes:
            await self._keep(node)
            self._set_aside.take(node.machine.name)
        try:
            await all_of(map(self._start, nodes))
        except Exception:
            # Agents without orders run nothing, so one that is out of reach can be left for later.
            for node in nodes:
                await self._keep(replace(node, abandoned=True))
            ends = (self.terminate(node.machine) for node in nodes)
            await asyncio.gather(*ends, return_exceptions=True)
            raise
        return [node.machine for node in nodes]

    async def inspect(self, machine: Machine) -> MachineState:
        host = self._host_of(machine)
        try:
            if await host.run("look", _directory(machine)):
                return MachineState(Condition.RUNNING)
        except UnreachableError as error:
            peers = map(self._host, self._logins(machine.region))
            is_its_own = any(await asyncio.gather(*(peer.vouches_against(host) for peer in peers)))
            condition = Condition.UNHEALTHY if is_its_own else Condition.RUNNING
            return MachineState(condition, f"{host.login.host}: {error}")
        return MachineState(Condition.GONE, f"its agent on {host.login.host} is gone")

    async def machines(self, region: str) -> Sequence[Machine]:
        async def is_listed(node: _Node) -> bool:
            return not node.abandoned or await self._host_of(node.machine).answers()

        nodes = [node for node in self._nodes.values() if node.machine.region == region]
        listed = await asyncio.gather(*map(is_listed, nodes))
        return [node.machine for node, shown in zip(nodes, listed, strict=True) if shown]

    def connect(self, machine: Machine) -> AbstractAsyncContextManager[Stream]:
        return self._host_of(machine).agent(_directory(machine))

    async def terminate(self, machine: Machine) -> None:
        """A dead host gives no proof. In time its node is left to the sweep for orphans."""
        host, node = self._host_of(machine), self._nodes.get(machine.name)
        try:
            obstacle = await host.run("remove", _directory(machine))
        except UnreachableError:
            if not node or host.unreachable_seconds < node.patience:
                raise
            await self._keep(replace(node, abandoned=True))
            return
        if obstacle:
            if node:
                await self._keep(replace(node, seat=replace(node.seat, share=Share(0, 0, {}))))
                self.context.capacity_freed()
            raise OSError(f"its processes have ended, but {machine.id} is left: {obstacle}")
        (self._records / f"{machine.name}.json").unlink(missing_ok=True)
        if self._nodes.pop(machine.name, None):
            self.context.capacity_freed()

    async def preempt(self, machine: Machine) -> None:
        await self._host_of(machine).run("kill", _directory(machine))

    async def remains(
        self, machine: Machine, attempt: int, offset: int
    ) -> AsyncIterator[Output | StatusReport]:
        async def read(name: str, offset: int = 0) -> bytes:
            text = await self._host_of(machine).run("read", _directory(machine), name, offset)
            return base64.b64decode(text)

        while data := await read(output_file(attempt), offset):
            yield Output(attempt, offset, data)
            offset += len(data)
        with suppress(ProtocolError):
            if isinstance(report := messages.decode(await read(REPORT)), StatusReport):
                yield report

    async def _start(self, node: _Node) -> None:
        host = self._host(node.seat.login)
        options = Options(
            _directory(node.machine),
            fingerprint(self.context.agent_token(node.machine.launch_key)),
            address=node.address,
            detach=True,
            gpus=",".join(map(str, node.seat.share.gpus)),
            private_home=True,
            private_paths=node.private_paths,
        )
        try:
            await host.start(options, node.search_path)
        except OSError as error:
            raise CapacityError(f"{host.login.host}: {describe(error)}") from None

    async def _keep(self, node: _Node) -> None:
        self._nodes[node.machine.name] = node
        await replace_file(self._records / f"{node.machine.name}.json", _NODE.dump_json(node))

    def _groups(self, config: Config, only: str | None = None) -> dict[str, Group]:
        listed = read_groups(path := groups_file(self.context.home))
        allowed = SshConfig.of(config).allowed_node_pools
        groups = {name: g for name, g in listed.items() if allowed is None or name in allowed}
        if only and only not in listed:
            raise PermanentError(f"there is no group {only} in {path}, only {', '.join(listed)}")
        if not groups or (only and only not in groups):
            raise PermanentError(f"`ssh.allowed_node_pools` leaves out {only or 'every group'}")
        return {only: groups[only]} if only else groups

    def _logins(self, region: str) -> list[Login]:
        """A mistake in the file must not cut off the nodes that run."""
        with suppress(SpecError, PermanentError, KeyError):
            return read_groups(groups_file(self.context.home))[region].logins
        return []

    async def _survey(self, group: Group, only: str | None) -> dict[Login, Facts | str]:
        logins = [login for login in group.logins if only in (None, login.host)]
        answers = await asyncio.gather(*(_facts_or_fault(self._host(each)) for each in logins))
        return dict(zip(logins, answers, strict=True))

    def _host(self, login: Login) -> Host:
        if login not in self._hosts:
            self._hosts[login] = Host(login, self._dials, self._background)
        return self._hosts[login]

    def _host_of(self, machine: Machine) -> Host:
        """With no record, as after a restore from a backup, the machine's id says enough."""
        if node := self._nodes.get(machine.name):
            return self._host(node.seat.login)
        name = machine.id.partition(":/")[0]
        listed = (login for login in self._logins(machine.region) if login.host == name)
        return self._host(next(listed, Login(name)))


def _directory(machine: Machine) -> str:
    return "/" + machine.id.partition(":/")[2]


async def _facts_or_fault(host: Host) -> Facts | str:
    try:
        return await host.facts()
    except (OSError, ValueError) as error:
        return describe(error)
