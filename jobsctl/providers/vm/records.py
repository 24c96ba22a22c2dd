"""What the controller must remember of a machine to dial it, and to judge its silence."""

import asyncio
import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from jobsctl.providers.vm.config import VmCloudConfig


@dataclass(frozen=True)
class Access:
    """How to reach a launch's machines, and what to hand them. It holds no secret."""

    internal: bool = False
    proxy_command: str | None = None
    boot_seconds: float = 0
    job_id: int = 0
    task_index: int = 0
    has_peers: bool = False
    has_image: bool = False
    account: str | None = None


def access_of(settings: VmCloudConfig, region: str) -> Access:
    proxy = settings.ssh_proxy_command
    proxy = proxy.get(region) if isinstance(proxy, dict) else proxy
    return Access(settings.use_internal_ips, proxy, settings.boot_timeout)


@dataclass
class Record:
    access: Access
    asked_at: float = 0
    host_key: str | None = None
    came_up: bool = False


_RECORD = TypeAdapter(Record)


@dataclass(frozen=True)
class Records:
    directory: Path

    def load(self, name: str) -> Record | None:
        with suppress(FileNotFoundError, ValidationError):
            return _RECORD.validate_json(self._path(name).read_bytes())
        return None

    async def save(self, name: str, record: Record) -> None:
        await replace_file(self._path(name), _RECORD.dump_json(record))

    def remove(self, name: str) -> None:
        self._path(name).unlink(missing_ok=True)

    def _path(self, name: str) -> Path:
        # An orphan's name comes from its tags, which anyone in the account can write.
        return self.directory / f"{name.replace('/', '_')[:200]}.json"


async def replace_file(path: Path, content: bytes) -> None:
    """The file is whole at every moment, also after a power cut."""

    def write() -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, path)

    await asyncio.to_thread(write)
