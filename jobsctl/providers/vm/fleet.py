"""Keeps track of one cloud's machines, and removes them. Calls about many are made as one."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from jobsctl.aio.tasks import Supervisor, monotonic
from jobsctl.machines import Launch, Machine
from jobsctl.providers.base import Context
from jobsctl.providers.errors import (
    CredentialsError,
    OutcomeUnknownError,
    PermanentError,
    ProviderError,
    RefusedError,
    all_of,
)
from jobsctl.providers.vm.bootstrap import Guest
from jobsctl.providers.vm.config import VmCloudConfig
from jobsctl.providers.vm.health import is_removed, judge
from jobsctl.providers.vm.instances import Instances, InstanceStatus, Phase, is_in
from jobsctl.providers.vm.pacing import Batcher, RateLimit
from jobsctl.providers.vm.records import Access, Record, Records, access_of

_WAKE_SECONDS = 600


@dataclass
class Fleet:
    context: Context
    instances: Instances
    records: Records
    background: Supervisor
    account: Callable[[], Awaitable[str]]
    settings: Callable[[], VmCloudConfig]
    guests: dict[Machine, Guest] = field(default_factory=dict)
    _looks: dict[str, Batcher[InstanceStatus]] = field(default_factory=dict)
    _deletions: dict[str, Batcher[ProviderError]] = field(default_factory=dict)

    async def terminate(self, machine: Machine) -> None:
        guest = self.guest(machine)
        await self.require_account(guest.record.access)
        seen, refusal, is_accepted, pause = guest.sighting, None, False, 0.5
        while not is_in(seen, Phase.DELETED):
            # One that is ending may be merely stopping, and stuck at that.
            if not (is_accepted and is_in(seen, Phase.ENDING)):
                is_accepted = not (refusal := await self._ask_to_delete(machine))
            seen = await self.look(guest)
            if is_removed(guest, seen):
                break
            if refusal and not is_in(seen, Phase.ENDING):
                raise refusal
            await asyncio.sleep(pause := min(2 * pause, 5))
        self.guests.pop(machine, None)
        self.records.remove(machine.name)

    async def made_by(self, launch: Launch) -> Sequence[InstanceStatus]:
        """The machines of a launch that are not yet deleted."""
        if record := self.records.load(launch.names[0]):
            await self.require_account(record.access)
        with _no_refusal():
            return await self.instances.find(launch.offer.region, launch.key)

    async def undo(self, launch: Launch) -> None:
        """Remove whatever a launch has made."""
        made = await self.made_by(launch)
        with _no_refusal():
            await all_of(self.terminate(each.machine) for each in made)
        for name in launch.names:
            self.records.remove(name)

    async def wake(self, machine: Machine) -> InstanceStatus:
        """Return once it runs. If it has stopped, it is started."""
        guest, is_started = self.guest(machine), False
        async with asyncio.timeout(_WAKE_SECONDS):
            while not is_removed(guest, seen := await self.look(guest)):
                if seen and seen.phase is Phase.RUNNING:
                    return seen
                if is_in(seen, Phase.STOPPED) and not is_started:
                    await self.instances.start(machine)
                    is_started = True
                await asyncio.sleep(1)
        raise PermanentError(f"{machine.id} is gone: {judge(guest, seen).reason}")

    def guest(self, machine: Machine) -> Guest:
        if machine not in self.guests:
            # With no record, nothing shows that it is still booting, so it gets no deadline.
            record = self.records.load(machine.name) or Record(
                access_of(self.settings(), machine.region), came_up=True
            )
            unlisted_seconds = self.instances.unlisted_seconds
            self.guests[machine] = Guest(
                self.context, self.records, machine, record, unlisted_seconds=unlisted_seconds
            )
        return self.guests[machine]

    async def look(self, guest: Guest) -> InstanceStatus | None:
        region = guest.machine.region
        if region not in self._looks:
            call = partial(self.instances.describe, region)
            self._looks[region] = Batcher(call, RateLimit(30, 0.2), self.background)
        seen = await self._looks[region].ask(guest.machine.id)
        if seen:
            guest.sighting, guest.sighted_at = seen, monotonic()
        else:
            await self.require_account(guest.record.access)
        return seen

    async def _ask_to_delete(self, machine: Machine) -> ProviderError | None:
        """An error may be about another machine of the batch, or about one that is long gone."""

        async def delete_all(ids: Sequence[str]) -> dict[str, ProviderError]:
            try:
                await self.instances.delete(machine.region, ids)
            except ProviderError as error:
                return dict.fromkeys(ids, error)
            return {}

        if machine.region not in self._deletions:
            self._deletions[machine.region] = Batcher(delete_all, RateLimit(10, 1), self.background)
        return await self._deletions[machine.region].ask(machine.id)

    async def require_account(self, access: Access) -> None:
        """In another account every machine of ours looks gone."""
        with _no_refusal():
            present = access.account and await self.account()
        if present != access.account:
            raise CredentialsError(
                f"the machine is in account {access.account}, and the credentials are for {present}"
            )


@contextmanager
def _no_refusal() -> Iterator[None]:
    """A refusal would promise that there is no machine."""
    try:
        yield
    except RefusedError as error:
        raise OutcomeUnknownError(str(error)) from error
