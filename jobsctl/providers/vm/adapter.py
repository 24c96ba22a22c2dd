"""What each cloud of virtual machines must supply."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from jobsctl.agent.options import Options
from jobsctl.machines import Offer
from jobsctl.providers.base import LaunchRequest
from jobsctl.providers.common.catalog import Catalog
from jobsctl.providers.common.catalog_csv import Shape
from jobsctl.providers.vm.api import Client, Json
from jobsctl.providers.vm.bootstrap import AGENT_OPTIONS
from jobsctl.providers.vm.instances import Instances
from jobsctl.spec import Candidate, Config
from jobsctl.views import Finding


class Adapter(ABC):
    cloud: ClassVar[str]
    # The agent's name for the metadata service that gives notices, if there is one.
    notice_source: ClassVar[str | None] = None
    # How long a machine lives after SIGTERM.
    notice_seconds: ClassVar[float] = Options.notice_seconds
    # Names the account, where a controller on one of its machines cannot find that out.
    account_variable: ClassVar[str | None] = None

    api: Client
    instances: Instances

    @abstractmethod
    async def examine(self, config: Config) -> Sequence[Finding]:
        """For `jobsctl check`: say what works. A ProviderError means that nothing does."""

    @abstractmethod
    async def catalogs(self, candidate: Candidate, regions: set[str] | None) -> Sequence[Catalog]:
        """The cloud's own price tables, through `self.prices`. None stands for every region."""

    @abstractmethod
    async def compose(self, request: LaunchRequest, shape: Shape, stops: bool) -> Json:
        """The create call, without its boot script. `stops`: powering off keeps the disk."""

    @abstractmethod
    async def account(self) -> str:
        """Whose machines the present credentials see."""

    def keeps_disk(self, offer: Offer, asked: bool) -> bool:
        """Whether a machine that powers off can be started again. `autostop` may ask for that."""
        return asked

    def agent_options(self) -> Options:
        variable = f"JOBSCTL_{self.notice_source}_METADATA_URL".upper()
        return replace(
            AGENT_OPTIONS,
            notice_source=self.notice_source,
            notice_seconds=self.notice_seconds,
            metadata_url=os.environ.get(variable, Options.metadata_url),
        )
