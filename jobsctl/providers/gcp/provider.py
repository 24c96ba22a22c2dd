"""Compute Engine, in the terms that all clouds of virtual machines share."""

import re
from collections.abc import Sequence

from jobsctl.machines import Offer
from jobsctl.providers.base import Context, LaunchRequest
from jobsctl.providers.common.catalog import Catalog
from jobsctl.providers.common.catalog_csv import Shape
from jobsctl.providers.errors import PermanentError
from jobsctl.providers.gcp import hardware, scheduling
from jobsctl.providers.gcp.api import Api
from jobsctl.providers.gcp.catalog import PriceCatalog
from jobsctl.providers.gcp.checks import check_project
from jobsctl.providers.gcp.config import GcpConfig
from jobsctl.providers.gcp.credentials import SCOPE
from jobsctl.providers.gcp.images import boot_disk, check_images, find_image
from jobsctl.providers.gcp.instances import GcpInstances
from jobsctl.providers.gcp.network import Network
from jobsctl.providers.gcp.reservations import Reservations
from jobsctl.providers.vm.api import Json
from jobsctl.providers.vm.config import VmCloudConfig
from jobsctl.providers.vm.labels import user_labels
from jobsctl.providers.vm.provider import VmProvider
from jobsctl.providers.vm.settings import NO_IDENTITY, by_glob, honoured
from jobsctl.spec import Candidate, Config, TaskSpec
from jobsctl.views import Finding

_SETTINGS = (
    *("vpc_name", "subnet_names", "force_enable_external_ips", "enable_gvnic"),
    *("specific_reservations", "prioritize_reservations", "managed_instance_group"),
)


class GcpProvider(VmProvider):
    cloud = "gcp"
    display_name = "GCP"
    honours = honoured(cloud, *_SETTINGS)
    credential_env_vars = (
        *("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_PROJECT"),
        *("CLOUDSDK_CONFIG", "CLOUDSDK_CORE_PROJECT", "CLOUDSDK_ACTIVE_CONFIG_NAME"),
    )
    notice_source = "gcp"
    api: Api

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.api = api = Api(self.background)
        self._market = PriceCatalog(api, self.prices, self.memo)
        self._network = Network(api, self.memo, context.installation)
        self._reservations = Reservations(api, self.memo)
        self.instances = GcpInstances(api, self._market, context.installation)

    async def examine(self, config: Config) -> Sequence[Finding]:
        return await check_project(self.api, self._network, GcpConfig.of(config))

    async def offers(self, task: TaskSpec, candidate: Candidate) -> Sequence[Offer]:
        wanted, named = candidate.accelerator, candidate.instance_type
        if wanted and (wanted.name or "").lower().startswith("tpu"):
            raise PermanentError(f"jobsctl does not run TPU VMs, so it cannot give {wanted.name}")
        check_images(candidate)
        _check_labels(user_labels(GcpConfig.of(task.config), candidate))
        scheduling.check_queue(GcpConfig.of(task.config), candidate)
        if wanted and wanted.name and named and hardware.takes_gpus(named):
            named = hardware.joined(named, wanted.name, wanted.count)
            candidate = candidate.model_copy(update={"instance_type": named})
        offers = await super().offers(task, candidate)
        return await self._reservations.repriced(offers, GcpConfig.of(task.config), task.num_nodes)

    def identity_reaches(self, task: TaskSpec, bucket_url: str) -> bool:
        return bucket_url.startswith("gs://") and bool(_service_account(task))

    def settings(self, config: Config) -> VmCloudConfig:
        """The time in a queue is no part of `boot_timeout`."""
        limit = GcpConfig.of(config).boot_timeout + scheduling.queue_seconds(GcpConfig.of(config))
        return GcpConfig.of(config).model_copy(update={"boot_timeout": limit})

    async def catalogs(self, candidate: Candidate, regions: set[str] | None) -> Sequence[Catalog]:
        return await self._market.catalogs(candidate, regions)

    async def compose(self, request: LaunchRequest, shape: Shape, stops: bool) -> Json:
        offer, candidate, config = (
            request.offer,
            request.candidate,
            GcpConfig.of(request.task.config),
        )
        if not (zone := offer.zone):
            raise PermanentError(f"`price_table` gives no AvailabilityZone for {shape.name}")
        given = self.labels(request) | {"jobsctl-name": request.job_name}
        labels = {key: _as_label(value) for key, value in given.items()}
        image = await find_image(self.api, self.memo, offer.region, candidate, shape)
        machine_type, added = hardware.split(shape.name)
        call: Json = {
            "machineType": f"zones/{zone}/machineTypes/{machine_type}",
            "guestAccelerators": [
                {"acceleratorType": f"zones/{zone}/acceleratorTypes/{kind}", "acceleratorCount": n}
                for kind, n in added.items()
            ],
            "labels": labels,
            "disks": [boot_disk(image, candidate, shape, zone, labels)],
            **await self._network.attachment(offer.region, config, candidate.ports),
            **scheduling.terms(offer, shape, config),
        }
        if affinity := await self._reservations.affinity(offer, config, request.count):
            call["reservationAffinity"] = affinity
        if email := _service_account(request.task):
            if email != "default" and "@" not in email:
                email += f"@{await self.account()}.iam.gserviceaccount.com"
            call["serviceAccounts"] = [{"email": email, "scopes": [SCOPE]}]
        return call

    async def account(self) -> str:
        return await self.api.project()

    def keeps_disk(self, offer: Offer, asked: bool) -> bool:
        return True  # a VM cannot delete itself


def _check_labels(labels: dict[str, str]) -> None:
    for key, value in labels.items():
        if not key[:1].isalpha() or key != _as_label(key) or value != _as_label(value):
            raise PermanentError(
                f"GCP cannot take the label {key}: {value}; a key starts with a letter, and it and"
                " its value have up to 63 lower-case letters, digits, `-` and `_`"
            )


def _as_label(text: str) -> str:
    return re.sub(r"[^\w-]", "-", text.lower())[:63]


def _service_account(task: TaskSpec) -> str | None:
    identity = by_glob(GcpConfig.of(task.config).remote_identity, task)
    if identity in NO_IDENTITY:
        return None
    return "default" if identity == "SERVICE_ACCOUNT" else identity
