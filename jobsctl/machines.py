"""What can be rented, what was asked for, and what was got. Every layer shares these values."""

import math
from dataclasses import dataclass
from enum import StrEnum

CapacityPool = tuple[str, str, str | None, str | None, bool]


@dataclass(frozen=True, slots=True)
class Offer:
    cloud: str
    region: str
    zone: str | None = None
    instance_type: str | None = None
    spot: bool = False
    price: float | None = None  # dollars per node and hour; None if unknown
    accelerator: str | None = None  # as in "H100:8"
    on_demand_price: float | None = None  # of the same machine, if this one is spot

    @property
    def capacity_pool(self) -> CapacityPool:
        """The machines that run out, and are taken back, together."""
        return self.cloud, self.region, self.zone, self.instance_type, self.spot

    @property
    def family(self) -> tuple[str, str, str | None, bool]:
        """The offers that a permanent refusal rules out together."""
        return self.cloud, self.region, self.accelerator, self.spot

    @property
    def place(self) -> str:
        return "/".join(part for part in (self.cloud, self.region, self.zone) if part)

    @property
    def worst_price(self) -> float:
        return math.inf if self.price is None else self.price

    def shares_region(self, other: "Offer") -> bool:
        return (self.cloud, self.region) == (other.cloud, other.region)


@dataclass(frozen=True, slots=True)
class Launch:
    """Stored before it is sent, so that the very same call can be made again."""

    key: str  # unique in the world; the idempotency key
    offer: Offer
    count: int
    request: str  # the provider's own exact request

    @property
    def names(self) -> list[str]:
        return machine_names(self.key, self.count)


def machine_names(launch_key: str, count: int) -> list[str]:
    return [f"{launch_key}-{index}" for index in range(count)]


@dataclass(frozen=True, slots=True)
class Machine:
    name: str  # ours: one of its launch's names
    id: str  # the provider's
    cloud: str
    region: str

    @property
    def launch_key(self) -> str:
        return self.name.rpartition("-")[0]


class RefusalKind(StrEnum):
    CAPACITY = "capacity"
    QUOTA = "quota"
    UNAVAILABLE = "unavailable"  # the region could not be asked, as with expired credentials
    PERMANENT = "permanent"


@dataclass(frozen=True, slots=True)
class Refusal:
    offer: Offer
    kind: RefusalKind
    reason: str


class Cause(StrEnum):
    """Why an attempt ended."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    LOST = "lost"
    MOVED = "moved"  # by choice
    CANCELLED = "cancelled"


@dataclass(frozen=True, slots=True)
class Setback:
    """The end of an attempt that is to be followed by another."""

    cause: Cause  # FAILED or LOST
    offer: Offer
    at: float
    quick_failures: int  # how many attempts in a row, this one included, failed within a minute
    quick_losses: int = 0  # or were lost within a minute
