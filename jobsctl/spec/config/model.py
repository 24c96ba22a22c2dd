"""The config's model, with SkyPilot's keys and a few of our own."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AliasChoices, Field, SecretStr

from jobsctl.spec.base.field_types import (
    FreeForm,
    FreeFormMap,
    Name,
    PositiveCount,
    PositiveNumber,
    Secret,
    Texts,
    choice,
    one_or_several,
    require,
)
from jobsctl.spec.base.section import Section
from jobsctl.spec.base.units import Gib, TimeLimit
from jobsctl.spec.config.layering import layer
from jobsctl.spec.config.providers import ProviderSections
from jobsctl.spec.job.infra import Cloud
from jobsctl.spec.job.machine import AutostopOrOff
from jobsctl.spec.job.mounts import is_url
from jobsctl.spec.job.resources import Resources

_HOOK_EVENTS = ("stop", "preemption", "down")
_STATUSES = "PENDING STARTING RUNNING RECOVERING CANCELLING SUCCEEDED CANCELLED FAILED"
_WEBHOOK_EVENTS = (*_STATUSES.split(), "DEADLINE_MISSED")

HookEvent = Annotated[str, choice(*_HOOK_EVENTS)]
WebhookEvent = Annotated[str, choice(*_WEBHOOK_EVENTS)]
_IS_URL = require(is_url, "expected a URL such as s3://BUCKET or gs://BUCKET/PREFIX")


class Hook(Section):
    """A script that runs on a node before it is preempted, stopped or deleted."""

    run: Name
    events: Annotated[tuple[HookEvent, ...], one_or_several(HookEvent)] = _HOOK_EVENTS
    timeout: TimeLimit = 3600


class ControllerConfig(Section):
    """`jobs.controller`: the controller's own machine, and how long it keeps logs."""

    resources: Resources = Field(default_factory=Resources.empty)
    autostop: AutostopOrOff | None = None
    consolidation_mode: bool | None = None
    high_availability: bool | None = None
    task_logs_gc_retention_hours: int = 30 * 24
    """For how long a job's output is kept after its end. A negative number keeps it for ever."""
    controller_logs_gc_retention_hours: int = 90 * 24
    """The same for its events."""
    max_total_log_size: Gib = 32
    """Beyond this, the output of the jobs that ended first is removed early."""
    stream_task_logs_to_controller_log: bool | None = None


class JobsConfig(Section):
    """`jobs`: the bucket, timeouts and limits of all jobs."""

    bucket: Annotated[Name, _IS_URL] | None = None
    unreachable_timeout: TimeLimit = 900
    max_hourly_cost: PositiveNumber | None = None
    max_machines: PositiveCount | None = None
    max_log_size: Gib = 4
    controller: ControllerConfig = Field(default_factory=ControllerConfig.empty)
    force_disable_cloud_bucket: bool = False
    allow_event_callback: bool = False
    max_launching_jobs_per_user: PositiveCount | None = None
    status_check: FreeFormMap | None = None


class DockerConfig(Section):
    """`docker`: options for jobs that run in a container."""

    run_options: Texts = ()


class NvidiaGpusConfig(Section):
    """`nvidia_gpus`: settings of a node's GPUs."""

    disable_ecc: bool = False


class ApiServerConfig(Section):
    """`api_server`: the remote controller that the client connects to."""

    endpoint: Name | None = None
    service_account_token: Secret | None = None
    requests_retention_hours: FreeForm = None
    logs_retention_hours: FreeForm = None
    cluster_event_retention_hours: FreeForm = None
    cluster_debug_event_retention_hours: FreeForm = None
    cluster_terminal_event_retention_hours: FreeForm = None
    launch_attempt_retention_hours: FreeForm = None
    daemon_log_max_bytes: FreeForm = None


class TeamConfig(Section):
    """`team`: globs of what remote users may do beyond the safe minimum, and each user's caps."""

    allow: Texts = ()
    buckets: Texts = ()
    max_machines_per_user: PositiveCount | None = None
    max_hourly_cost_per_user: PositiveNumber | None = None


def _is_web_url(url: SecretStr) -> bool:
    parts = urlsplit(url.get_secret_value())
    return parts.scheme in ("http", "https") and bool(parts.hostname)


class Webhook(Section):
    """One entry of `notifications`: a URL that is sent jobs' events."""

    url: Annotated[Secret, require(_is_web_url, "expected an http:// or https:// URL")]
    format: Annotated[str, choice("json", "slack")] = "json"
    events: Annotated[tuple[WebhookEvent, ...], one_or_several(WebhookEvent)] = _WEBHOOK_EVENTS
    """FAILED stands for every kind of failure."""
    users: Texts = ()


class LogsConfig(Section):
    """`logs`: SkyPilot's log forwarding, which has no effect here."""

    store: Annotated[str, choice("gcp", "aws", "otlp")] | None = None
    gcp: FreeForm = None
    aws: FreeForm = None
    otlp: FreeForm = None


class ProvisionConfig(Section):
    """`provision`: SkyPilot's launch settings, which have no effect here."""

    install_conda: bool | None = None
    ssh_timeout: FreeForm = None
    setup_command_timeout: FreeForm = None
    file_mount_timeout: FreeForm = None
    health_check_timeout: FreeForm = None


class Config(ProviderSections):
    """One layer of configuration, or several merged. Each provider adds a section of its own."""

    allowed_clouds: Annotated[tuple[Cloud, ...], one_or_several(Cloud)] | None = None
    jobs: JobsConfig = Field(
        default_factory=JobsConfig.empty, validation_alias=AliasChoices("jobs", "spot")
    )
    hooks: Annotated[tuple[Hook, ...], Field(max_length=32)] = ()
    admin_policy: Name | None = None
    team: TeamConfig = Field(default_factory=TeamConfig.empty)
    notifications: Annotated[tuple[Webhook, ...], one_or_several(Webhook)] = ()
    api_server: ApiServerConfig = Field(default_factory=ApiServerConfig.empty)
    docker: DockerConfig = Field(default_factory=DockerConfig.empty)
    nvidia_gpus: NvidiaGpusConfig = Field(default_factory=NvidiaGpusConfig.empty)
    logs: LogsConfig = Field(default_factory=LogsConfig.empty)
    provision: ProvisionConfig = Field(default_factory=ProvisionConfig.empty)

    active_workspace: Name | None = None
    workspace: Name | None = None
    db: Secret | None = None
    daemons: FreeFormMap | None = None
    dashboard: FreeFormMap | None = None
    data: FreeFormMap | None = None
    metrics: FreeFormMap | None = None
    plugins: FreeFormMap | None = None
    rbac: FreeFormMap | None = None
    serve: FreeFormMap | None = None
    workspace_config: FreeFormMap | None = None
    workspaces: FreeFormMap | None = None

    def settings(self) -> frozenset[str]:
        """The keys that were set, as `SECTION.KEY`, or as `KEY` outside a section."""
        keys: set[str] = set()
        for name in self.model_fields_set:
            if isinstance(section := getattr(self, name), Section):
                keys |= {f"{name}.{key}" for key in section.model_fields_set}
                for inner in getattr(section, "context_configs", {}).values():
                    keys |= {f"{name}.{key}" for key in inner.model_fields_set}
            else:
                keys.add(name)
        return frozenset(keys)

    def merged(self, later: "Config") -> "Config":
        """This config with a later layer merged over it."""
        if not (self.model_fields_set and later.model_fields_set):
            return self if self.model_fields_set else later
        return self.model_validate(layer(self.written(), later.written()))
