"""The fixtures that the tests of every VM cloud share. Tests whose VMs boot are marked `hosts`."""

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

# Such jobs get their files over the connection to the agent.
NO_BUCKET = {"jobs": {"force_disable_cloud_bucket": True}}
UNTIL_RELEASED = "echo started; until [ -e /tmp/go ]; do sleep 0.1; done; echo finished"

_job_ids = count(1)


@dataclass(frozen=True)
class CloudFixture:
    """One fake cloud, and what tests need to run jobs on it.

    `serving` starts the fake, for controllers that start meanwhile to use. Unless it is given a
    network of test hosts, its VMs exist only in the API.
    """

    name: str
    serving: Callable
    spot: dict  # the resources of a small spot VM
    config: dict  # the config that its jobs need

    @contextmanager
    def booting(self):
        """Start the fake with VMs that really boot."""
        with Network() as network, self.serving(network) as fake:
            yield fake

    @asynccontextmanager
    async def installation(self, path):
        async with open_installation(path) as installation:
            installation.configure(self.config)
            yield installation

    @asynccontextmanager
    async def account(self, path, installation="ours"):
        account = Account(self, Home(path / installation), installation)
        try:
            yield account
        finally:
            await account.provider.close()

    def fixtures(self):
        """Return two fixtures for the fake: with VMs that boot, and with only its API."""

        def booting():
            with self.booting() as fake:
                yield fake

        def api_only():
            with self.serving() as fake:
                yield fake

        return pytest.fixture(booting), pytest.fixture(api_only)


class Account:
    """A provider without a controller, driven directly for the job that was last set."""

    def __init__(self, cloud, home, installation):
        self.skipped_seconds = 0  # moves the provider's time of day on
        self._cloud = cloud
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
        self.provider = provider_class(cloud.name)(context)

    def job(self, resources=None, *, name=None, file_mounts=None, num_nodes=1, **settings):
        """Set the job. `settings` are the keys of the cloud's section of the config."""
        fields = {"name": name, "file_mounts": file_mounts, "num_nodes": num_nodes}
        fields |= {
            "resources": resources or self._cloud.spot,
            "config": {self._cloud.name: settings},
        }
        (self.task,) = JobSpec(run="true", **fields).tasks
        return self

    async def check(self):
        return await self.provider.check(self.task.config)

    async def offers(self):
        return await self.provider.offers(self.task, self.task.candidates[0])

    async def plan(self):
        """Prepare the launch for the cheapest offer."""
        task, id, nodes = self.task, next(_job_ids), self.task.num_nodes
        offer = min(await self.offers(), key=lambda offer: offer.price or 0)
        key = f"jobsctl-{self.provider.context.installation}-{id}-0-1"
        request = LaunchRequest(
            key, offer, nodes, id, 0, "A b", 1, task, task.candidates[0], "Ann", ""
        )
        return Launch(key, offer, nodes, await self.provider.prepare(request))

    async def launch(self):
        return await self.provider.launch(await self.plan())
