"""Finds the capacity reservations that a task may use."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from jobsctl.machines import Offer
from jobsctl.providers.aws.api import Api
from jobsctl.providers.aws.config import AwsConfig
from jobsctl.providers.common.price_table import discount_reserved
from jobsctl.providers.common.sdk import Json

_FRESH_SECONDS = 30


@dataclass(frozen=True)
class Reservations:
    """The account's capacity reservations, which are billed whether used or not."""

    api: Api

    async def discount(
        self, offers: Sequence[Offer], config: AwsConfig, count: int
    ) -> Sequence[Offer]:
        """Set the price to 0 for the offers that a reservation covers."""
        if not (config.specific_reservations or config.prioritize_reservations):
            return offers
        return await discount_reserved(offers, lambda offer: self.covering(offer, config, count))

    async def covering(self, offer: Offer, config: AwsConfig, count: int) -> Json | None:
        """Find an allowed reservation that has `count` free instances for the offer."""
        if offer.spot or not (config.specific_reservations or config.prioritize_reservations):
            return None
        where = {"state": "active", "instance-platform": "Linux/UNIX"}
        describe = partial(self.api.describe, offer.region, "CapacityReservations", where)
        key = ("reservations", offer.region)
        for each in await self.api.cache.get(key, describe, _FRESH_SECONDS, _FRESH_SECONDS):
            is_allowed = each["CapacityReservationId"] in config.specific_reservations or (
                config.prioritize_reservations and each["InstanceMatchCriteria"] == "open"
            )
            if (
                is_allowed
                and offer.zone in (each["AvailabilityZone"], each.get("AvailabilityZoneId"))
                and each["InstanceType"] == offer.instance_type
                and each["AvailableInstanceCount"] >= count
            ):
                return each
        return None


def targeting(reservation: Json) -> Json:
    """Build the part of a RunInstances request that targets a reservation."""
    target = {"CapacityReservationId": reservation["CapacityReservationId"]}
    call: Json = {"CapacityReservationSpecification": {"CapacityReservationTarget": target}}
    if reservation.get("ReservationType") == "capacity-block":
        call["InstanceMarketOptions"] = {"MarketType": "capacity-block"}
    return call
