"""Installs the controller on its machine, over SSH."""

import asyncio
import json
import shlex
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import distribution
from typing import Any

from jobsctl.providers.vm.boot import DIRECTORY
from jobsctl.providers.vm.bootstrap import Guest

_JOBSCTL = "/usr/local/bin/jobsctl"
_START_SECONDS = 120


@dataclass(frozen=True)
class ControllerGuest:
    guest: Guest
    account_variable: str | None

    async def install(self, parcel: bytes) -> None:
        cloud, access = self.guest.machine.cloud, self.guest.record.access
        await self._once_it_works("true", access.boot_seconds)
        offered = distribution("jobsctl").metadata.get_all("Provides-Extra") or ()
        extra = f"[{cloud}]" if cloud in offered else ""
        is_named = self.account_variable and access.account
        account = f"{self.account_variable}={access.account}" if is_named else ""
        await self.guest.run_as_root(
            f"cd {DIRECTORY} && rm -rf parcel && mkdir -m 700 parcel && cd parcel && tar -xm"
            f" && bash -e install.sh {shlex.join([extra, account])}",
            parcel,
        )

    async def facts(self) -> Any:
        """Once the controller has started."""
        try:
            status = f"{_JOBSCTL} controller status -o json"
            return json.loads(await self._once_it_works(status, _START_SECONDS))
        except OSError:
            log = await self.guest.run_as_root("tail -n 5 /home/controller/.jobsctl/controller.log")
            raise OSError(f"The controller does not start:\n{log.strip()}") from None

    async def admin_token(self, user: str) -> str:
        command = f"{_JOBSCTL} token create --role admin -- {shlex.quote(user)}"
        return (await self.guest.run_as_root(command)).strip()

    async def _once_it_works(self, command: str, seconds: float) -> str:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while True:
                    with suppress(OSError):
                        return await self.guest.run_as_root(command)
                    await asyncio.sleep(1)
        raise OSError(f"{self.guest.machine.id} does not answer: {self.guest.fault}")
