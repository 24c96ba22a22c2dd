"""The controller's machine, through the providers that jobs use.

It belongs to an installation of its own, so that no controller's sweep takes it for an orphan.
"""

import secrets
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from jobsctl.accounts import local_user
from jobsctl.clock import Clock
from jobsctl.controller.scheduling.ranking import Ranking, rank
from jobsctl.controller.secret_box import SecretBox
from jobsctl.deploy.bundle import script
from jobsctl.deploy.installer import ControllerGuest
from jobsctl.errors import InvalidInputError, JobsctlError
from jobsctl.home import Home, private_file, try_lock
from jobsctl.machines import Launch, Machine, Offer
from jobsctl.providers.base import Context, LaunchRequest
from jobsctl.providers.errors import ProviderError, RefusedError, describe
from jobsctl.providers.registry import Providers
from jobsctl.providers.vm.instances import InstanceStatus
from jobsctl.providers.vm.provider import VmProvider
from jobsctl.spec import Config, TaskSpec

_LAUNCHES = TypeAdapter(list[Launch])
# By then, whatever a launch has made is listed.
_LISTED_SECONDS = 600


@asynccontextmanager
async def open_hosting(home: Home, config: Config) -> AsyncIterator["Hosting"]:
    home.create()
    (own := Home(home.path / "vm")).create()
    secret_box = SecretBox(own.key)

    async def no_secrets(job_id: int, task: int) -> dict[str, str]:
        return {}

    installation = secret_box.derive("installation").hex()[:10]
    context = Context(
        installation,
        own,
        Clock(),
        lambda: config,
        secret_box.derive,
        no_secrets,
        lambda name: None,
        lambda: None,
    )
    with try_lock(own.lock) as is_ours:
        if not is_ours:
            raise JobsctlError("Another `controller up` or `down` is at work.")
        providers = Providers(context, {})
        try:
            yield Hosting(providers)
        except (ProviderError, OSError) as error:
            raise JobsctlError(
                f"{describe(error)}\nRun this again, or `jobsctl controller down` to remove"
                " whatever machine there is."
            ) from error
        finally:
            await providers.close()


@dataclass(frozen=True)
class Hosting:
    providers: Providers

    async def offers(self, task: TaskSpec) -> Ranking:
        for candidate in task.candidates:
            await self._provider(candidate.cloud)
            if candidate.use_spot:
                raise InvalidInputError("The controller cannot run on a spot machine.")
        choices = [(index, str(each.cloud)) for index, each in enumerate(task.candidates)]
        if not (ranking := await rank(self.providers, task, choices)).offers:
            raise InvalidInputError(f"No machine fits: {'; '.join(ranking.unserved.values())}")
        return ranking

    async def launch(self, task: TaskSpec, ranking: Ranking, say: Callable[[str], None]) -> Machine:
        """In the first place that has the cheapest type of machine, at no higher a price."""
        most = ranking.offers[0].price
        for offer in (each for each in ranking.offers if each.price == most):
            try:
                return await self._launch(task, ranking, offer)
            except RefusedError as error:
                say(f"{offer.place} refuses: {describe(error)}")
        raise JobsctlError("No machine could be had. Try another region with --infra.")

    async def machines(self) -> Sequence[InstanceStatus]:
        """Whatever any launch has left."""
        found: list[InstanceStatus] = []
        for launch in self._launches():
            provider = await self._provider(launch.offer.cloud)
            for listed in await provider.fleet.made_by(launch):
                # A list may not say why one stopped.
                id, region = listed.machine.id, listed.machine.region
                found.append((await provider.instances.describe(region, [id])).get(id, listed))
        return found

    async def enter(self, machine: Machine) -> ControllerGuest:
        """Once it runs. If it has stopped, it is started."""
        provider = await self._provider(machine.cloud)
        await provider.fleet.wake(machine)
        return ControllerGuest(provider.fleet.guest(machine), provider.account_variable)

    async def remove(self) -> None:
        for launch in self._launches():
            await (await self._provider(launch.offer.cloud)).fleet.undo(launch)
        if self._file.exists() and time.time() - self._file.stat().st_mtime > _LISTED_SECONDS:
            self._file.unlink()

    async def _launch(self, task: TaskSpec, ranking: Ranking, offer: Offer) -> Machine:
        provider = await self._provider(offer.cloud)
        key = f"jobsctl-{provider.context.installation}-c{secrets.token_hex(3)}"
        request = LaunchRequest(
            *(key, offer, 1, 0, 0, "controller", 1, task, ranking.candidate_of(offer)),
            *(local_user(), ""),
        )
        # It boots like a node, but then runs a controller in place of an agent.
        order = await provider.prepare(request, {"life.sh": script("life.sh")})
        launch = Launch(key, offer, 1, order)
        with private_file(self._file) as file:
            file.write(_LAUNCHES.dump_json([*self._launches(), launch]))
        (machine,) = await provider.launch(launch)
        return machine

    @property
    def _file(self) -> Path:
        return self.providers.context.home.path / "launches.json"

    def _launches(self) -> list[Launch]:
        return _LAUNCHES.validate_json(self._file.read_bytes()) if self._file.exists() else []

    async def _provider(self, cloud: str | None) -> VmProvider:
        provider = cloud and self.providers.find(cloud) and await self.providers.get(cloud)
        if isinstance(provider, VmProvider):
            return provider
        raise InvalidInputError(
            "Name a cloud of virtual machines with --infra, as in aws/us-east-1. For Kubernetes,"
            " apply deploy/kubernetes.yaml; on your own machine, run `jobsctl controller install`."
        )
