"""What the tests of every cloud of VMs stand on. Those whose VMs boot carry the marker `hosts`."""

import hashlib
from collections.abc import Callable
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from itertools import count
from time import time

import pytest

from jobsctl.clock import Clock
from jobsctl.home import Home
from jobsctl.machines import Launch
from jobsctl.providers.base import Context, LaunchRequest
from jobsctl.providers.registry import provider_class
from jobsctl.spec import JobSpec
from tests.harness import open_installation
from tests.providers.vm.hosts import Network

# Such jobs get their files over the link.
NO_BUCKET = {"jobs": {"force_disable_cloud_bucket": True}}
UNTIL_TOLD = "echo started; until [ -e /tmp/go ]; do sleep 0.1; done; echo finished"

_job_ids = count(1)


@dataclass(frozen=True)
class Rig:
    cloud: str
    # Yields the fake, which controllers that start meanwhile talk to. With no network of test
    # hosts, its VMs exist only on paper.
    serving: Callable
    spot: dict  # the resources of a small machine
    config: dict  # with which its jobs can run

    @contextmanager
    def booting(self):
        with Network() as network, self.serving(network) as fake:
            yield fake

    @asynccontextmanager
    async def site(self, path):
        async with open_installation(path) as site:
            site.configure(self.config)
            yield site

    @asynccontextmanager
    async def account(self, path, installation="ours"):
        account = Account(self, Home(path / installation), installation)
        try:
            yield account
        finally:
            await account.provider.close()

    def fixtures(self):
        """Name the first two CLOUD and paper_CLOUD. The site and the account use them."""

        def booting():
            with self.booting() as fake:
                yield fake

        def paper():
            with self.serving() as fake:
                yield fake

        async def site(request, tmp_path):
            request.getfixturevalue(self.cloud)
            async with self.site(tmp_path) as site:
                yield site

        async def account(request, tmp_path):
            request.getfixturevalue(f"paper_{self.cloud}")
            async with self.account(tmp_path) as account:
                yield account

        return map(pytest.fixture, (booting, paper, site, account))


class Account:
    """A provider by itself, driven as the controller would for the job that was last given."""

    def __init__(self, rig, home, installation):
        self.skipped_seconds = 0  # moves the provider's time of day on
        self._rig = rig
        self.job()
        context = Context(
            installation=installation,
            home=home,
            clock=Clock(lambda: time() + self.skipped_seconds),
            config=lambda: self.task.config,
            secret=lambda label: hashlib.sha256(label.encode()).digest(),
            job_secrets=None,
            machine_changed=lambda name: None,
            capacity_freed=lambda: None,
        )
        self.provider = provider_class(rig.cloud)(context)

    def job(self, resources=None, *, name=None, file_mounts=None, num_nodes=1, **settings):
        """`settings` are the keys of the cloud's section of the config."""
        fields = {"name": name, "file_mounts": file_mounts, "num_nodes": num_nodes}
        fields |= {"resources": resources or self._rig.spot, "config": {self._rig.cloud: settings}}
        (self.task,) = JobSpec(run="true", **fields).tasks
        return self

    async def check(self):
        return await self.provider.check(self.task.config)

    async def offers(self):
        return await self.provider.offers(self.task, self.task.candidates[0])

    async def plan(self):
        """The launch for the cheapest offer."""
        task, id, nodes = self.task, next(_job_ids), self.task.num_nodes
        offer = min(await self.offers(), key=lambda offer: offer.price or 0)
        key = f"jobsctl-{self.provider.context.installation}-{id}-0-1"
        request = LaunchRequest(
            key, offer, nodes, id, 0, "A b", 1, task, task.candidates[0], "Ann", ""
        )
        return Launch(key, offer, nodes, await self.provider.prepare(request))

    async def launch(self):
        return await self.provider.launch(await self.plan())
