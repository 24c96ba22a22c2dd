"""Capacity reservations that a task may use. They are billed whether it does or not."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from jobsctl.aio.single_flight import SingleFlight
from jobsctl.machines import Offer
from jobsctl.providers.aws.api import Api, filters
from jobsctl.providers.aws.config import AwsConfig
from jobsctl.providers.common.catalog import free_where_reserved
from jobsctl.providers.vm.api import Json

_FRESH_SECONDS = 30


@dataclass(frozen=True)
class Reservations:
    api: Api
    memo: SingleFlight

    async def repriced(
        self, offers: Sequence[Offer], config: AwsConfig, count: int
    ) -> Sequence[Offer]:
        if not (config.specific_reservations or config.prioritize_reservations):
            return offers
        return await free_where_reserved(offers, lambda offer: self.covering(offer, config, count))

    async def covering(self, offer: Offer, config: AwsConfig, count: int) -> Json | None:
        if offer.spot or not (config.specific_reservations or config.prioritize_reservations):
            return None
        describe = partial(
            self.api.pages,
            *("ec2", offer.region, "DescribeCapacityReservations", "CapacityReservations"),
            Filters=filters({"state": "active", "instance-platform": "Linux/UNIX"}),
        )
        key = ("reservations", offer.region)
        for each in await self.memo.get(key, describe, _FRESH_SECONDS, _FRESH_SECONDS):
            is_allowed = each["CapacityReservationId"] in config.specific_reservations or (
                config.prioritize_reservations and each["InstanceMatchCriteria"] == "open"
            )
            if (
                is_allowed
                and offer.zone in (each["AvailabilityZone"], each.get("AvailabilityZoneId"))
                and each["InstanceType"] == offer.instance_type
                and each["AvailableInstanceCount"] >= count
            ):
                return dict(each)
        return None


def targeting(reservation: Json) -> Json:
    """The part of a launch that puts it in a reservation."""
    target = {"CapacityReservationId": reservation["CapacityReservationId"]}
    call: Json = {"CapacityReservationSpecification": {"CapacityReservationTarget": target}}
    if reservation.get("ReservationType") == "capacity-block":
        call["InstanceMarketOptions"] = {"MarketType": "capacity-block"}
    return call
