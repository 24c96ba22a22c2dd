"""The `Provider` for SSH hosts."""

import asyncio
import base64
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field, replace

from pydantic import TypeAdapter

from jobsctl.aio.files import replace_file
from jobsctl.aio.tasks import Supervisor
from jobsctl.machines import Launch, Machine, Offer
from jobsctl.protocol.messages import Output, StatusReport
from jobsctl.providers.base import Condition, Context, LaunchRequest, MachineState, Provider, Stream
from jobsctl.providers.common.capacity import Share
from jobsctl.providers.common.final_state import read_final_state
from jobsctl.providers.common.rate_limit import RateLimit
from jobsctl.providers.common.shared_host import PendingShares, absolute_mounts, agent_options
from jobsctl.providers.errors import CapacityError, PermanentError, all_of, describe
from jobsctl.providers.ssh.allocation import Allocation, allocate
from jobsctl.providers.ssh.config import SshConfig
from jobsctl.providers.ssh.host import Host, HostInfo, UnreachableError
from jobsctl.providers.ssh.node_pools import VARIABLE, Login, NodePool, find_file, read_node_pools
from jobsctl.spec import Candidate, Config, SpecError, TaskSpec
from jobsctl.views import Finding


@dataclass(frozen=True)
class _Node:
    """The stored request for one node. It is also on disk while the host may hold any of it."""

    machine: Machine
    allocation: Allocation = field(metadata={"alias": "seat"})
    address: str
    search_path: str
    private_paths: list[str]
    unreachable_timeout: float = field(metadata={"alias": "patience"})
    abandoned: bool = False  # no job waits for it, and it is removed when its host is back


_NODE = TypeAdapter(_Node)
_NODES = TypeAdapter(list[_Node])


class SshProvider(Provider):
    """Runs each node on a share of a host. A region is a node pool, and a zone is a host."""

    display_name = "SSH"
    honours = frozenset({"config.ssh.allowed_node_pools", "config.ssh.remote_identity"})
    credential_env_vars = (VARIABLE,)
    dial_seconds = 0.2

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._records = context.home.path / "machines" / "ssh"
        self._nodes: dict[str, _Node] = {}
        self._pending: PendingShares[Allocation] = PendingShares(context.capacity_freed)
        self._hosts: dict[Login, Host] = {}
        self._tasks = Supervisor()
        # Hosts may share a jump host, whose sshd drops connections once ten are logging in.
        self._connect_limit = RateLimit(burst=8, per_second=4)

    async def open(self) -> None:
        for path in self._records.glob("*.json"):
            self._nodes[path.stem] = _NODE.validate_json(path.read_bytes())

    async def close(self) -> None:
        await self._tasks.close()

    async def check(self, config: Config) -> Sequence[Finding]:
        node_pools = self._node_pools(config)
        for host in self._hosts.values():
            host.uncordon()
        # New connections: an open one says nothing of the current keys and config.
        connections = Supervisor()

        async def check_host(name: str, login: Login) -> Finding:
            info = await _info_or_error(Host(login, self._connect_limit, connections))
            if isinstance(info, str):
                return Finding(False, f"ssh/{name}: {login.host}: {info}")
            return Finding(True, f"ssh/{name}: {login.host} has {info.capacity}")

        checks = (check_host(n, login) for n, each in node_pools.items() for login in each.logins)
        try:
            findings = await asyncio.gather(*checks)
        finally:
            await connections.close()
        unused = "`password` has no effect, as jobsctl logs in by key and needs no sudo"
        names = (name for name, node_pool in node_pools.items() if node_pool.has_password)
        return findings + [Finding(False, f"ssh/{name}: {unused}") for name in names]

    async def offers(self, task: TaskSpec, candidate: Candidate) -> Sequence[Offer]:
        absolute_mounts(task)  # a mount that no host can take is refused before any is probed
        node_pools = self._node_pools(task.config, candidate.region)
        probes = (self._probe(node_pool, candidate.zone) for node_pool in node_pools.values())
        accelerator = str(candidate.accelerator) if candidate.accelerator else None
        offers, reasons = [], []
        for name, hosts in zip(node_pools, await asyncio.gather(*probes), strict=True):
            try:
                if not hosts:
                    raise CapacityError(f"there is no host {candidate.zone}")
                allocate(task, candidate, task.num_nodes, hosts)
            except CapacityError as error:
                reasons.append(f"in {name}, {error}")
            else:
                spot = candidate.use_spot
                offers.append(Offer("ssh", name, candidate.zone, None, spot, 0, accelerator))
        if not offers:
            raise PermanentError("; ".join(reasons))
        return offers

    async def prepare(self, request: LaunchRequest) -> str:
        task, names, region = request.task, request.names, request.offer.region
        node_pool = self._node_pools(task.config, region)[region]
        hosts = await self._probe(node_pool, request.offer.zone)
        launched = {name: node.allocation for name, node in self._nodes.items()}
        taken = self._pending.in_use(launched, except_for=names)
        allocations = allocate(task, request.candidate, request.count, hosts, taken)
        self._pending.add(dict(zip(names, allocations, strict=True)))

        def plan(name: str, allocation: Allocation) -> _Node:
            login, info = allocation.login, hosts[allocation.login]
            assert isinstance(info, HostInfo)
            return _Node(
                Machine(name, f"{login.host}:{info.directory}/.{name}", "ssh", region),
                allocation,
                login.peer_address or info.address,
                info.search_path,
                absolute_mounts(task),
                task.config.jobs.unreachable_timeout,
            )

        return _NODES.dump_json(list(map(plan, names, allocations)), by_alias=True).decode()

    async def launch(self, launch: Launch) -> Sequence[Machine]:
        nodes = _NODES.validate_json(launch.request)
        for node in nodes:
            await self._save(node)
            self._pending.take(node.machine.name)
        try:
            await all_of(map(self._start, nodes))
        except Exception:
            # An agent with no attempt spec runs nothing, so an unreachable one can be left to gc.
            for node in nodes:
                await self._save(replace(node, abandoned=True))
            ends = (self.terminate(node.machine) for node in nodes)
            await asyncio.gather(*ends, return_exceptions=True)
            raise
        return [node.machine for node in nodes]

    async def inspect(self, machine: Machine) -> MachineState:
        host = self._host_of(machine)
        try:
            if await host.run("is_running", _directory(machine)):
                return MachineState(Condition.RUNNING)
        except UnreachableError as error:
            # The host is at fault only if another one shows that our own network works.
            peers = map(self._host, self._logins(machine.region))
            proofs = await asyncio.gather(*(peer.was_connected_when_failed(host) for peer in peers))
            condition = Condition.UNHEALTHY if any(proofs) else Condition.RUNNING
            return MachineState(condition, f"{host.login.host}: {error}")
        return MachineState(Condition.GONE, f"its agent on {host.login.host} is gone")

    async def machines(self, region: str) -> Sequence[Machine]:
        async def is_listed(node: _Node) -> bool:
            return not node.abandoned or await self._host_of(node.machine).is_reachable()

        nodes = [node for node in self._nodes.values() if node.machine.region == region]
        listed = await asyncio.gather(*map(is_listed, nodes))
        return [node.machine for node, shown in zip(nodes, listed, strict=True) if shown]

    def connect(self, machine: Machine) -> AbstractAsyncContextManager[Stream]:
        return self._host_of(machine).agent(_directory(machine))

    async def terminate(self, machine: Machine) -> None:
        """Remove the node. If its host stays unreachable, give up and leave the node to gc."""
        host, node = self._host_of(machine), self._nodes.get(machine.name)
        try:
            error = await host.run("remove", _directory(machine))
        except UnreachableError:
            if not node or host.unreachable_seconds < node.unreachable_timeout:
                raise
            await self._save(replace(node, abandoned=True))
            return
        if error:
            if node:
                freed = Allocation(node.allocation.login, Share(0, 0, {}))
                await self._save(replace(node, allocation=freed))
                self.context.capacity_freed()
            raise OSError(f"its processes have ended, but {machine.id} is left: {error}")
        (self._records / f"{machine.name}.json").unlink(missing_ok=True)
        if self._nodes.pop(machine.name, None):
            self.context.capacity_freed()

    async def preempt(self, machine: Machine) -> None:
        await self._host_of(machine).run("kill", _directory(machine))

    def remains(
        self, machine: Machine, attempt: int, offset: int
    ) -> AsyncIterator[Output | StatusReport]:
        async def read(name: str, offset: int) -> bytes:
            text = await self._host_of(machine).run("read", _directory(machine), name, offset)
            return base64.b64decode(text)

        return read_final_state(read, attempt, offset)

    async def _start(self, node: _Node) -> None:
        host = self._host(node.allocation.login)
        token, share = self.context.agent_token(node.machine.launch_key), node.allocation.share
        options = agent_options(_directory(node.machine), token, share, node.private_paths)
        try:
            await host.start(replace(options, address=node.address), node.search_path)
        except OSError as error:
            raise CapacityError(f"{host.login.host}: {describe(error)}") from None

    async def _save(self, node: _Node) -> None:
        self._nodes[node.machine.name] = node
        path = self._records / f"{node.machine.name}.json"
        await replace_file(path, _NODE.dump_json(node, by_alias=True))

    def _node_pools(self, config: Config, only: str | None = None) -> dict[str, NodePool]:
        """Return the node pools that the config allows, or only the named one."""
        listed = read_node_pools(path := find_file(self.context.home))
        allowed = SshConfig.of(config).allowed_node_pools
        node_pools = {name: listed[name] for name in listed if allowed is None or name in allowed}
        if only and only not in listed:
            raise PermanentError(f"{path} has no node pool {only}, only {', '.join(listed)}")
        if not node_pools or (only and only not in node_pools):
            raise PermanentError(f"`ssh.allowed_node_pools` leaves out {only or 'all of them'}")
        return {only: node_pools[only]} if only else node_pools

    def _logins(self, region: str) -> list[Login]:
        """Return a node pool's hosts, or none: a mistake in the file must not cut off nodes."""
        with suppress(SpecError, PermanentError, KeyError):
            return read_node_pools(find_file(self.context.home))[region].logins
        return []

    async def _probe(self, node_pool: NodePool, only: str | None) -> dict[Login, HostInfo | str]:
        logins = [login for login in node_pool.logins if only in (None, login.host)]
        results = await asyncio.gather(*(_info_or_error(self._host(each)) for each in logins))
        return dict(zip(logins, results, strict=True))

    def _host(self, login: Login) -> Host:
        if login not in self._hosts:
            self._hosts[login] = Host(login, self._connect_limit, self._tasks)
        return self._hosts[login]

    def _host_of(self, machine: Machine) -> Host:
        """Return the machine's host. With no record, as after a restore, its id names the host."""
        if node := self._nodes.get(machine.name):
            return self._host(node.allocation.login)
        name = machine.id.partition(":/")[0]
        listed = (login for login in self._logins(machine.region) if login.host == name)
        return self._host(next(listed, Login(name)))


def _directory(machine: Machine) -> str:
    return "/" + machine.id.partition(":/")[2]


async def _info_or_error(host: Host) -> HostInfo | str:
    try:
        return await host.info()
    except (OSError, ValueError) as error:
        return describe(error)
