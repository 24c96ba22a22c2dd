"""Launches, finds and deletes the controller's VM, through the providers that jobs use.

The VM belongs to an installation of its own, so that no controller garbage-collects it.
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
from jobsctl.deploy.installer import Installer, read_script
from jobsctl.errors import InvalidInputError, JobsctlError
from jobsctl.home import Home, private_file, try_lock
from jobsctl.machines import Launch, Machine, Offer
from jobsctl.providers.base import Context, LaunchRequest
from jobsctl.providers.errors import ProviderError, RefusedError, describe
from jobsctl.providers.registry import Providers
from jobsctl.providers.vm.boot_script import SUPERVISOR_SCRIPT
from jobsctl.providers.vm.instances import InstanceStatus
from jobsctl.providers.vm.provider import VmProvider
from jobsctl.spec import Config, TaskSpec

_LAUNCHES = TypeAdapter(list[Launch])
_LISTED_SECONDS = 600  # by then, the cloud lists every VM that a launch has created


@dataclass(frozen=True)
class ControllerVm:
    """The controller's VM. Each launch is recorded first, so that none can leak."""

    providers: Providers

    async def offers(self, task: TaskSpec) -> Ranking:
        """Rank the offers for the VM."""
        for candidate in task.candidates:
            await self._provider(candidate.cloud)
            if candidate.use_spot:
                raise InvalidInputError("The controller cannot run on a spot machine.")
        choices = [(index, str(each.cloud)) for index, each in enumerate(task.candidates)]
        if not (ranking := await rank(self.providers, task, choices)).offers:
            raise InvalidInputError(f"No machine fits: {'; '.join(ranking.unserved.values())}")
        return ranking

    async def launch(self, task: TaskSpec, ranking: Ranking, log: Callable[[str], None]) -> Machine:
        """Launch the VM in the first place that has it at the cheapest price."""
        cheapest = ranking.offers[0].price
        for offer in (each for each in ranking.offers if each.price == cheapest):
            try:
                return await self._launch(task, ranking, offer)
            except RefusedError as error:
                log(f"{offer.place} refused the launch: {describe(error)}")
        raise JobsctlError("No machine could be launched. Try another region with --infra.")

    async def machines(self) -> Sequence[InstanceStatus]:
        """List the VMs that remain from any launch."""
        found: list[InstanceStatus] = []
        for launch in self._launches():
            provider = await self._provider(launch.offer.cloud)
            for listed in await provider.fleet.find_launch(launch):
                # A listing may not say why a VM stopped.
                id, region = listed.machine.id, listed.machine.region
                found.append((await provider.instances.describe(region, [id])).get(id, listed))
        return found

    async def enter(self, machine: Machine) -> Installer:
        """Return the VM's installer, once the VM runs. If it is stopped, start it."""
        provider = await self._provider(machine.cloud)
        await provider.fleet.ensure_running(machine)
        return Installer(provider.fleet.handle(machine), provider.account_variable)

    async def remove(self) -> None:
        """Terminate the VMs of every launch."""
        for launch in self._launches():
            await (await self._provider(launch.offer.cloud)).fleet.terminate_launch(launch)
        if self._file.exists() and time.time() - self._file.stat().st_mtime > _LISTED_SECONDS:
            self._file.unlink()

    async def _launch(self, task: TaskSpec, ranking: Ranking, offer: Offer) -> Machine:
        provider = await self._provider(offer.cloud)
        key = f"jobsctl-{provider.context.installation}-c{secrets.token_hex(3)}"
        request = LaunchRequest(
            key=key,
            offer=offer,
            count=1,
            job_id=0,
            task_index=0,
            job_name="controller",
            attempt=1,
            task=task,
            candidate=ranking.candidate_of(offer),
            user=local_user(),
            search_path="",
        )
        # It boots like a node, but then runs a controller in place of an agent.
        scripts = {SUPERVISOR_SCRIPT: read_script("supervisor.sh")}
        launch = Launch(key, offer, 1, await provider.prepare(request, scripts))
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


@asynccontextmanager
async def open_controller_vm(home: Home, config: Config) -> AsyncIterator[ControllerVm]:
    """Open the deployment that this home manages. Only one command may do so at a time."""
    home.create()
    vm_home = Home(home.path / "vm")
    vm_home.create()
    derive = SecretBox(vm_home.key).derive
    context = Context(derive("installation").hex()[:10], vm_home, Clock(), lambda: config, derive)
    with try_lock(vm_home.lock) as is_ours:
        if not is_ours:
            raise JobsctlError("Another `controller up` or `down` is running.")
        providers = Providers(context, {})
        try:
            yield ControllerVm(providers)
        except (ProviderError, OSError) as error:
            raise JobsctlError(
                f"{describe(error)}\nRun this again, or `jobsctl controller down` to remove"
                " any machine that was created."
            ) from error
        finally:
            await providers.close()
