"""The provider protocol for any cloud of virtual machines, on a few calls that an adapter makes."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pydantic import TypeAdapter

from jobsctl.aio.single_flight import SingleFlight
from jobsctl.aio.tasks import Supervisor, monotonic
from jobsctl.machines import Launch, Machine, Offer
from jobsctl.protocol.messages import Output, StatusReport
from jobsctl.providers.base import (
    Condition,
    Context,
    LaunchRequest,
    MachineState,
    Provider,
    Stream,
)
from jobsctl.providers.common import keys
from jobsctl.providers.common.catalog import Catalog, why_nothing
from jobsctl.providers.common.catalog_csv import Shape
from jobsctl.providers.common.prices import PriceBook
from jobsctl.providers.errors import (
    CapacityError,
    PermanentError,
    ProviderError,
    RefusedError,
)
from jobsctl.providers.vm.adapter import Adapter
from jobsctl.providers.vm.api import Json
from jobsctl.providers.vm.boot import Boot, check_bootable
from jobsctl.providers.vm.config import VmCloudConfig
from jobsctl.providers.vm.fleet import Fleet
from jobsctl.providers.vm.health import judge
from jobsctl.providers.vm.images import docker_image
from jobsctl.providers.vm.instances import Phase, is_in
from jobsctl.providers.vm.labels import all_labels, user_labels
from jobsctl.providers.vm.records import Access, Record, Records, access_of
from jobsctl.providers.vm.settings import allowed_regions
from jobsctl.spec import Candidate, Config, TaskSpec
from jobsctl.views import Finding

# While a machine boots, a failed dial is no news, and not worth a call each time.
_BOOTING_LOOK_SECONDS = 5


@dataclass(frozen=True)
class _Order:
    """What is stored as a launch's request."""

    call: Json
    boot: Boot
    access: Access


_ORDER = TypeAdapter(_Order)


class VmProvider(Provider, Adapter):
    needs_bucket = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.background = Supervisor()
        self.memo = SingleFlight(self.background)
        self.prices = PriceBook(self.cloud, context, self.background)

    @cached_property
    def fleet(self) -> Fleet:
        context = self.context
        records = Records(context.home.path / "machines" / self.cloud)
        return Fleet(
            context,
            self.instances,
            records,
            self.background,
            self.account,
            lambda: self.settings(context.config()),
        )

    async def close(self) -> None:
        await self.background.close()
        await self.api.close()

    async def check(self, config: Config) -> Sequence[Finding]:
        self.api.reread_credentials()
        self.memo.forget()
        self.prices.forget_failures()
        for guest in self.fleet.guests.values():
            guest.was_woken = False
        try:
            return await self.examine(config)
        except ProviderError as error:
            return [Finding(False, str(error))]

    async def offers(self, task: TaskSpec, candidate: Candidate) -> Sequence[Offer]:
        check_bootable(task, candidate)
        user_labels(self.settings(task.config), candidate)
        regions = allowed_regions(self.settings(task.config), candidate)
        catalogs = await self._catalogs(task.config, candidate, regions)
        offers = [offer for catalog in catalogs for offer in catalog.offers(candidate)]
        if regions is not None:
            offers = [offer for offer in offers if offer.region in regions]
        if not offers:
            raise why_nothing(catalogs, candidate)
        return offers

    async def prepare(
        self, request: LaunchRequest, scripts: Mapping[str, str] | None = None
    ) -> str:
        """`scripts` replace those of the same names, for a machine that is to be no node."""
        task, candidate, offer = request.task, request.candidate, request.offer
        account, settings = await self.account(), self.settings(task.config)
        shape = await self._shape(request)
        autostop = candidate.autostop
        stops = self.keeps_disk(offer, asked=bool(autostop and not autostop.down))
        has_gpus = bool(shape.accelerator)
        boot = Boot.plan(task, candidate, settings, has_gpus=has_gpus, keeps_disk=stops)
        boot = replace(boot, scripts={**boot.scripts, **(scripts or {})})
        access = replace(
            access_of(settings, offer.region),
            job_id=request.job_id,
            task_index=request.task_index,
            has_peers=task.num_nodes > 1,
            has_image=bool(docker_image(candidate)),
            account=account,
        )
        order = _Order(await self.compose(request, shape, stops), boot, access)
        return _ORDER.dump_json(order).decode()

    async def launch(self, launch: Launch) -> Sequence[Machine]:
        order = _ORDER.validate_json(launch.request)
        await self.fleet.require_account(order.access)
        is_repeat = bool(self.fleet.records.load(launch.names[0]))
        for name in launch.names:
            record = self.fleet.records.load(name) or Record(order.access)
            await self.fleet.records.save(name, replace(record, asked_at=self.context.clock.now()))
        try:
            # The cloud may have forgotten the token of a launch that was made long ago.
            made = await self.fleet.made_by(launch) if is_repeat else []
            if len(made) < launch.count:
                made = await self.instances.create(launch, order.call, self._script(launch, order))
            if len(made) < launch.count or any(each.phase is Phase.DELETED for each in made):
                raise CapacityError("the machines were gone as soon as they were launched")
        except RefusedError as error:
            if isinstance(error, PermanentError):
                self.memo.forget()  # a subnet, group, role or image may have been removed
            # This call, or an earlier one, may have made machines all the same.
            await self.fleet.undo(launch)
            raise
        for each in made:
            self.fleet.guest(each.machine).sighting = each
        return sorted((each.machine for each in made), key=lambda m: launch.names.index(m.name))

    async def inspect(self, machine: Machine) -> MachineState:
        guest = self.fleet.guest(machine)
        seen = guest.sighting
        is_booting = not guest.record.came_up and is_in(seen, Phase.RUNNING)
        if not is_booting or monotonic() - guest.sighted_at > _BOOTING_LOOK_SECONDS:
            seen = await self.fleet.look(guest)
        state = judge(guest, seen)
        if state.condition is Condition.RUNNING and (fault := await self.instances.fault(machine)):
            return MachineState(Condition.UNHEALTHY, fault)
        return state

    async def machines(self, region: str) -> Sequence[Machine]:
        found = await self.instances.find(region, None)
        for each in found:
            if each.phase in (Phase.ENDING, Phase.STOPPED):
                self.context.machine_changed(each.machine.name)
        return [each.machine for each in found]

    @asynccontextmanager
    async def connect(self, machine: Machine) -> AsyncIterator[Stream]:
        guest = self.fleet.guest(machine)
        is_running = is_in(guest.sighting, Phase.RUNNING)
        if not is_running and not is_in(await self.fleet.look(guest), Phase.RUNNING):
            raise OSError("the machine is not running")
        async with guest.agent(self.agent_options()) as stream:
            yield stream

    async def terminate(self, machine: Machine) -> None:
        await self.fleet.terminate(machine)

    async def remains(
        self, machine: Machine, attempt: int, offset: int
    ) -> AsyncIterator[Output | StatusReport]:
        guest = self.fleet.guest(machine)
        if not is_in(seen := guest.sighting, Phase.DELETED):
            seen = await self.fleet.look(guest)
        if seen and seen.phase is Phase.STOPPED and seen.ended_itself:
            if guest.was_woken:  # or it would be billed for as long as it is out of reach
                raise OSError(
                    f"it was started to read its disk, and stopped again unread ({guest.fault});"
                    f" `jobsctl check {self.cloud}` has it started once more"
                )
            with suppress(PermanentError):  # then its disk cannot be read at all
                seen, guest.was_woken = await self.fleet.wake(machine), True
        if seen and seen.phase not in (Phase.STOPPED, Phase.DELETED):
            async for message in guest.last_words(attempt, offset):
                yield message

    def labels(self, request: LaunchRequest) -> dict[str, str]:
        return all_labels(self.settings(request.task.config), request, self.context.installation)

    def settings(self, config: Config) -> VmCloudConfig:
        section: VmCloudConfig = getattr(config, self.cloud)
        return section

    async def _catalogs(
        self, config: Config, candidate: Candidate, regions: set[str] | None
    ) -> Sequence[Catalog]:
        if path := self.settings(config).price_table:
            return [await self.prices.of_file(self.context.home.path / Path(path).expanduser())]
        return await self.catalogs(candidate, regions)

    async def _shape(self, request: LaunchRequest) -> Shape:
        offer = request.offer
        for catalog in await self._catalogs(request.task.config, request.candidate, {offer.region}):
            if shape := catalog.shapes.get(offer.instance_type or ""):
                return shape
        raise CapacityError(f"{offer.instance_type} is no longer offered")

    def _script(self, launch: Launch, order: _Order) -> str:
        introduction = keys.introduction_key(self.context, launch.key)
        return order.boot.script(keys.controller_key(self.context).public, introduction.private)
