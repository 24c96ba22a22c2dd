"""EC2, in the terms that all clouds of virtual machines share."""

from collections.abc import Sequence

from jobsctl.machines import Offer
from jobsctl.providers.aws.api import Api, tags
from jobsctl.providers.aws.catalog import PriceCatalog
from jobsctl.providers.aws.checks import Checks
from jobsctl.providers.aws.config import AwsConfig
from jobsctl.providers.aws.images import Images, check_images, disks
from jobsctl.providers.aws.instances import Ec2Instances
from jobsctl.providers.aws.network import Network
from jobsctl.providers.aws.reservations import Reservations, targeting
from jobsctl.providers.aws.roles import Roles, has_role
from jobsctl.providers.base import Context, LaunchRequest
from jobsctl.providers.common.catalog import Catalog
from jobsctl.providers.common.catalog_csv import Shape
from jobsctl.providers.vm.api import Json
from jobsctl.providers.vm.labels import user_labels
from jobsctl.providers.vm.provider import VmProvider
from jobsctl.providers.vm.settings import honoured
from jobsctl.spec import Candidate, Config, TaskSpec
from jobsctl.views import Finding

_SETTINGS = (
    *("vpc_name", "vpc_names", "subnet_names", "security_group_name", "disk_encrypted"),
    *("specific_reservations", "prioritize_reservations"),
)
_SPOT = {
    "MarketType": "spot",
    "SpotOptions": {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"},
}


class AwsProvider(VmProvider):
    cloud = "aws"
    display_name = "AWS"
    honours = honoured(cloud, *_SETTINGS) | {"resources.network_tier"}
    credential_env_vars = (
        "AWS_PROFILE",
        "AWS_ACCESS_KEY_ID",
        "AWS_CONFIG_FILE",
        "AWS_ENDPOINT_URL",
    )
    notice_source = "ec2"
    api: Api

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.api = api = Api()
        self.instances = Ec2Instances(api, self.memo, context.installation)
        self._market = PriceCatalog(api, self.prices, self.memo)
        self._images = Images(api, self.memo)
        self._network = Network(api, self.memo, context.installation)
        self._roles = Roles(api, self.memo, context.installation)
        self._reservations = Reservations(api, self.memo)

    async def examine(self, config: Config) -> Sequence[Finding]:
        return await Checks(self.api, self._market, self._network).run(AwsConfig.of(config))

    async def offers(self, task: TaskSpec, candidate: Candidate) -> Sequence[Offer]:
        check_images(candidate)
        user_labels(AwsConfig.of(task.config), candidate, "aws:")
        offers = await super().offers(task, candidate)
        return await self._reservations.repriced(offers, AwsConfig.of(task.config), task.num_nodes)

    def identity_reaches(self, task: TaskSpec, bucket_url: str) -> bool:
        return bucket_url.startswith("s3://") and has_role(task)

    async def catalogs(self, candidate: Candidate, regions: set[str] | None) -> Sequence[Catalog]:
        return await self._market.catalogs(candidate, regions)

    async def compose(self, request: LaunchRequest, shape: Shape, stops: bool) -> Json:
        offer, config = request.offer, AwsConfig.of(request.task.config)
        image = await self._images.choose(offer.region, request.candidate, shape)
        marks = tags({"Name": f"{request.job_name[:200]}-{request.job_id}"} | self.labels(request))
        call: Json = {
            "InstanceType": shape.name,
            "MinCount": request.count,
            "MaxCount": request.count,
            "ImageId": image["ImageId"],
            "BlockDeviceMappings": disks(image, request.candidate, config.disk_encrypted),
            "NetworkInterfaces": await self._network.interfaces(request, shape),
            "InstanceInitiatedShutdownBehavior": "stop" if stops else "terminate",
            # Two hops, for containers that the job starts itself.
            "MetadataOptions": {"HttpTokens": "required", "HttpPutResponseHopLimit": 2},
            "TagSpecifications": [
                {"ResourceType": kind, "Tags": marks} for kind in ("instance", "volume")
            ],
        }
        if offer.spot:
            call["InstanceMarketOptions"] = _SPOT
        if reservation := await self._reservations.covering(offer, config, request.count):
            call |= targeting(reservation)
        if profile := await self._roles.profile(request.task):
            call["IamInstanceProfile"] = profile
        return call

    async def account(self) -> str:
        return str((await self.api.identity())["Account"])

    def keeps_disk(self, offer: Offer, asked: bool) -> bool:
        return asked and not offer.spot
