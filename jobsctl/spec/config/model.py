"""Configuration, with SkyPilot's keys and a few of our own."""

from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    AliasChoices,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    SecretStr,
    TypeAdapter,
)
from pydantic_core import core_schema

from jobsctl.spec.base.errors import RefusedKey, unknown_key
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
)
from jobsctl.spec.base.section import Section
from jobsctl.spec.base.units import Gib, TimeLimit
from jobsctl.spec.config.layering import layer
from jobsctl.spec.config.providers import is_section, parse_section, section_model, section_names
from jobsctl.spec.job.infra import Cloud
from jobsctl.spec.job.machine import AutostopOrOff
from jobsctl.spec.job.mounts import is_url
from jobsctl.spec.job.resources import Resources

_HOOK_EVENTS = ("stop", "preemption", "down")
HookEvent = Annotated[str, choice(*_HOOK_EVENTS)]
HookEvents = Annotated[tuple[HookEvent, ...], one_or_several(HookEvent)]


def _bucket_url(url: str) -> str:
    if not is_url(url):
        raise ValueError("expected a URL such as s3://BUCKET or gs://BUCKET/PREFIX")
    return url


class Hook(Section):
    """A script to run on the node when it is about to go."""

    run: Name
    events: HookEvents = _HOOK_EVENTS
    timeout: TimeLimit = 3600


class ControllerConfig(Section):
    resources: Resources = Field(default_factory=Resources.model_construct)
    autostop: AutostopOrOff | None = None
    consolidation_mode: bool | None = None
    high_availability: bool | None = None
    task_logs_gc_retention_hours: int = 30 * 24
    """For how long a job's output is kept after its end. A negative number keeps it for ever."""
    controller_logs_gc_retention_hours: int = 90 * 24
    """The same for its events."""
    stream_task_logs_to_controller_log: bool | None = None


class JobsConfig(Section):
    bucket: Annotated[Name, AfterValidator(_bucket_url)] | None = None
    unreachable_timeout: TimeLimit = 900
    max_hourly_cost: PositiveNumber | None = None
    max_machines: PositiveCount | None = None
    max_log_size: Gib = 4
    controller: ControllerConfig = Field(default_factory=ControllerConfig.model_construct)
    force_disable_cloud_bucket: bool = False
    allow_event_callback: bool = False
    max_launching_jobs_per_user: PositiveCount | None = None
    status_check: FreeFormMap | None = None


class DockerConfig(Section):
    run_options: Texts = ()


class NvidiaGpusConfig(Section):
    disable_ecc: bool = False


class ApiServerConfig(Section):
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
    """What remote users may do beyond the safe minimum. Both hold glob patterns."""

    allow: Texts = ()
    buckets: Texts = ()


def _web_url(url: SecretStr) -> SecretStr:
    parts = urlsplit(url.get_secret_value())
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("expected an http:// or https:// URL")
    return url


_NEWS = (
    *("PENDING", "STARTING", "RUNNING", "RECOVERING", "CANCELLING"),
    *("SUCCEEDED", "CANCELLED", "FAILED", "DEADLINE_MISSED"),
)
News = Annotated[str, choice(*_NEWS)]


class Webhook(Section):
    url: Annotated[Secret, AfterValidator(_web_url)]
    format: Annotated[str, choice("json", "slack")] = "json"
    events: Annotated[tuple[News, ...], one_or_several(News)] = _NEWS
    """FAILED stands for every kind of failure."""
    users: Texts = ()


class LogsConfig(Section):
    store: Annotated[str, choice("gcp", "aws", "otlp")] | None = None
    gcp: FreeForm = None
    aws: FreeForm = None
    otlp: FreeForm = None


class ProvisionConfig(Section):
    install_conda: bool | None = None
    ssh_timeout: FreeForm = None
    setup_command_timeout: FreeForm = None
    file_mount_timeout: FreeForm = None
    health_check_timeout: FreeForm = None


def _parse_extra(extra: RefusedKey | tuple[str, Any]) -> Any:
    if isinstance(extra, RefusedKey):
        raise ValueError(extra.reason)
    return parse_section(*extra)


def _dump_extra(section: Any, info: core_schema.SerializationInfo) -> Any:
    if not isinstance(section, Section):
        return section
    return section.model_dump(mode=info.mode, context=info.context, exclude_unset=True)


_ProviderSection = Annotated[Any, PlainValidator(_parse_extra), PlainSerializer(_dump_extra)]


class Config(Section):
    """One layer of configuration, or several merged. Each provider adds a section of its own."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, _ProviderSection] = Field(init=False)

    allowed_clouds: Annotated[tuple[Cloud, ...], one_or_several(Cloud)] | None = None
    jobs: JobsConfig = Field(
        default_factory=JobsConfig.model_construct, validation_alias=AliasChoices("jobs", "spot")
    )
    hooks: Annotated[tuple[Hook, ...], Field(max_length=32)] = ()
    admin_policy: Name | None = None
    team: TeamConfig = Field(default_factory=TeamConfig.model_construct)
    notifications: Annotated[tuple[Webhook, ...], one_or_several(Webhook)] = ()
    api_server: ApiServerConfig = Field(default_factory=ApiServerConfig.model_construct)
    docker: DockerConfig = Field(default_factory=DockerConfig.model_construct)
    nvidia_gpus: NvidiaGpusConfig = Field(default_factory=NvidiaGpusConfig.model_construct)
    logs: LogsConfig = Field(default_factory=LogsConfig.model_construct)
    provision: ProvisionConfig = Field(default_factory=ProvisionConfig.model_construct)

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

    def provider_section(self, name: str) -> Any:
        """The section of the provider with that name, or its defaults. None if it has none."""
        if name in self.__pydantic_extra__:
            return self.__pydantic_extra__[name]
        model = section_model(name)
        return model.model_construct() if model else None

    if not TYPE_CHECKING:  # so that a type checker still finds misspelt attributes

        def __getattr__(self, name):
            if name.startswith("_") or name not in (*self.model_fields_set, *section_names()):
                return super().__getattr__(name)
            return self.provider_section(name)

    def __iter__(self) -> Any:
        """Each key with its value, including the providers' sections that were not given."""
        defaults = {name: self.provider_section(name) for name in section_names()}
        return iter((defaults | dict(super().__iter__())).items())

    @classmethod
    def extra_value(cls, key: str, value: Any) -> Any:
        if not is_section(key):
            return unknown_key(key, [*cls.spellings(), *section_names()])
        return None if value is None else (key, value)  # a validator is not given its key

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: core_schema.CoreSchema, handler: Any) -> Any:
        result = handler(schema)
        own = handler.resolve_ref_schema(result)
        own["additionalProperties"] = False
        for name in section_names():
            section = TypeAdapter[Any]((section_model(name) or dict) | None)
            own["properties"].setdefault(name, handler(section.core_schema))
        return result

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
        if not (self.model_fields_set and later.model_fields_set):
            return self if self.model_fields_set else later
        return self.model_validate(layer(self.written(), later.written()))
