"""Installs the controller on its VM, over SSH."""

import asyncio
import json
import shlex
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import distribution
from typing import Any

from jobsctl.aio.retry import retry
from jobsctl.providers.vm.boot_script import DIRECTORY
from jobsctl.providers.vm.handle import VmHandle

_JOBSCTL = "/usr/local/bin/jobsctl"
_START_TIMEOUT = 120


@dataclass(frozen=True)
class Installer:
    """Runs the commands that install and query the controller on its VM."""

    handle: VmHandle
    account_variable: str | None

    async def install(self, bundle: bytes) -> None:
        """Upload the bundle, and run install.sh. On the VM, its directory is `parcel`."""
        cloud, access = self.handle.machine.cloud, self.handle.record.access
        await self._run_with_retries("true", access.boot_seconds)
        extras = distribution("jobsctl").metadata.get_all("Provides-Extra") or ()
        extra = f"[{cloud}]" if cloud in extras else ""
        is_named = self.account_variable and access.account
        account = f"{self.account_variable}={access.account}" if is_named else ""
        await self.handle.run_as_root(
            f"cd {DIRECTORY} && rm -rf parcel && mkdir -m 700 parcel && cd parcel && tar -xm"
            f" && bash -e install.sh {shlex.join([extra, account])}",
            bundle,
        )

    async def status(self) -> Any:
        """Wait for the controller to start, and return its status."""
        try:
            status = f"{_JOBSCTL} controller status -o json"
            return json.loads(await self._run_with_retries(status, _START_TIMEOUT))
        except OSError:
            log = await self.handle.run_as_root(
                "tail -n 5 /home/controller/.jobsctl/controller.log"
            )
            raise OSError(f"The controller does not start:\n{log.strip()}") from None

    async def admin_token(self, user: str) -> str:
        """Create an admin token for the user."""
        command = f"{_JOBSCTL} token create --role admin -- {shlex.quote(user)}"
        return (await self.handle.run_as_root(command)).strip()

    async def _run_with_retries(self, command: str, timeout: float) -> str:
        run = partial(self.handle.run_as_root, command)
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                return await retry(run, _is_os_error, tries=sys.maxsize, initial=1, maximum=1)
        raise OSError(f"{self.handle.machine.id} does not answer: {self.handle.ssh_error}")


def _is_os_error(error: BaseException) -> bool:
    return isinstance(error, OSError)
