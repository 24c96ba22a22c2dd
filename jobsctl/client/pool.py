"""`Pool`, the client's handle on a worker pool."""

from dataclasses import dataclass, field

from jobsctl.client.api import Api
from jobsctl.views import PoolInfo, check_pool_name


@dataclass(frozen=True)
class Pool:
    """A handle on one pool. It holds only the name: each method asks the controller."""

    name: str
    _api: Api = field(repr=False, compare=False)

    @property
    def path(self) -> str:
        check_pool_name(self.name)
        return f"/v1/pools/{self.name}"

    async def info(self) -> PoolInfo:
        """Return the pool's current state, with its workers."""
        return PoolInfo.from_json(await self._api.call("GET", self.path))

    async def resize(self, workers: int) -> None:
        """Keep this many workers from now on. Those that stay are not set up again."""
        await self._api.call("PATCH", self.path, json={"workers": workers})

    async def down(self) -> None:
        """Take the pool down. Its unfinished jobs become FAILED_NO_RESOURCE."""
        await self._api.call("DELETE", self.path)
