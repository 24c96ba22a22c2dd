"""One task: one document of a job file."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import (
    AliasChoices,
    AliasPath,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from jobsctl.spec.base.errors import Problem, RefusedKey, SpecError, refuse_any
from jobsctl.spec.base.field_types import (
    FreeFormMap,
    IfMap,
    IfScalar,
    Name,
    PositiveCount,
    Text,
    by_shape,
)
from jobsctl.spec.base.section import Section
from jobsctl.spec.config.model import Config
from jobsctl.spec.job.limits import JobLimits
from jobsctl.spec.job.machine import JobRecovery
from jobsctl.spec.job.mounts import (
    FileMount,
    GitWorkdir,
    VolumeMount,
    Workdir,
    is_url,
    mount_conflicts,
    place_on_node,
)
from jobsctl.spec.job.pool import PoolSpec, ServiceSpec
from jobsctl.spec.job.resources import Candidate, Resources
from jobsctl.spec.job.variables import REGISTRY_LOGIN, SUBSTITUTED_KEYS, Envs, Secrets, substitute


class SecretFile(Section):
    mount_path: Name | None = None


ManagedSecret = Annotated[
    IfScalar[Name] | IfMap[dict[Name, SecretFile]],
    by_shape("a name, or a map from a name to its mount_path"),
]
Gigabytes = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class TaskSpec(Section):
    """What to run, with which files and variables, on which machines."""

    has_internal_keys = True

    name: Name | None = None
    resources: Resources = Field(default_factory=Resources.model_construct)
    num_nodes: PositiveCount = 1
    workdir: Workdir | None = None
    file_mounts: dict[Name, FileMount] = Field(default_factory=dict)
    volumes: dict[Name, VolumeMount] = Field(default_factory=dict)
    envs: Envs = Field(default_factory=dict)
    secrets: Secrets = Field(default_factory=dict)
    managed_secrets: tuple[ManagedSecret, ...] = ()
    setup: Text | None = None
    run: Text | None = None
    job: JobLimits = Field(default_factory=JobLimits.model_construct)
    config: Config = Field(
        default_factory=Config.model_construct,
        validation_alias=AliasChoices("config", AliasPath("experimental", "config_overrides")),
    )
    event_callback: Text | None = None
    api_server_access: bool = True
    pool: PoolSpec | None = None
    service: ServiceSpec | None = None
    inputs: dict[Name, Gigabytes] = Field(default_factory=dict)
    outputs: dict[Name, Gigabytes] = Field(default_factory=dict)
    volume_mounts: tuple[FreeFormMap, ...] = ()
    file_mounts_mapping: FreeFormMap = Field(default_factory=dict)

    @cached_property
    def candidates(self) -> tuple[Candidate, ...]:
        return self.resources.candidates()

    @cached_property
    def ordered(self) -> bool:
        """Whether the candidates are in order of preference, rather than to be ranked by price."""
        return self.resources.is_ordered()

    @cached_property
    def demand(self) -> str:
        """Equal for tasks that the same machines would do for."""
        return self.model_dump_json(
            include={"resources", "config", "job", "volumes"}, exclude_unset=True
        )

    @cached_property
    def recovery(self) -> JobRecovery:
        return self.resources.recovery()

    @cached_property
    def local_mounts(self) -> dict[str, str]:
        return {
            destination: source
            for destination, source in self.file_mounts.items()
            if isinstance(source, str) and not is_url(source)
        }

    def secret_values(self) -> dict[str, str]:
        return {
            name: secret.get_secret_value()
            for name, secret in self.secrets.items()
            if secret is not None
        }

    def with_secrets(self, values: Mapping[str, str]) -> Self:
        """The task with `$SECRET` filled in, in its paths and URLs: to use, never to store."""
        if not values:
            return self
        data = self.written() | {"config": self.config}  # its plug-ins may have been uninstalled
        data |= {key: substitute(data[key], values) for key in SUBSTITUTED_KEYS if key in data}
        try:
            return self.model_validate(data | {"secrets": {**self.secrets, **values}})
        except ValidationError as error:
            # Anything more exact than the top-level key might quote a secret.
            message = "is not valid once its secrets are filled in"
            raise SpecError(Problem(each["loc"][:1], message) for each in error.errors()) from None

    def settings(self) -> frozenset[str]:
        """The keys that ask for something, apart from `resources` and `config`."""
        names = self.model_fields_set - {"resources", "config", "job"}
        asked = {name for name in names if getattr(self, name)}
        asked |= {f"job.{name}" for name in self.job.model_fields_set}
        if isinstance(self.workdir, GitWorkdir):
            asked.add("workdir.url")
        if len(self.local_mounts) < len(self.file_mounts):
            asked.add("file_mounts.bucket")
        return frozenset(asked)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        copy = super().model_copy(update=update, deep=deep)
        for cached in copy.__dict__.keys() - type(self).model_fields.keys():
            del copy.__dict__[cached]
        return copy

    @classmethod
    def expand_shorthand(cls, data: Any) -> Any:
        if not isinstance(data, Mapping) or "experimental" not in data:
            return data
        rest = dict(data)
        older = rest.pop("experimental") or {}
        if not isinstance(older, Mapping) or older.keys() - {"config_overrides"}:
            return rest | {"experimental": RefusedKey("takes only the key 'config_overrides'")}
        return data if older.get("config_overrides") else rest

    @field_validator("file_mounts")
    @classmethod
    def _check_mounts(cls, mounts: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        refuse_any(mount_conflicts(mounts, has_workdir=bool(info.data.get("workdir"))))
        return mounts

    def conflicts(self) -> Iterator[Problem]:
        if directory := self.job.checkpoint_dir:
            buckets = [
                place for place, each in self.file_mounts.items() if not isinstance(each, str)
            ]
            for destination in (*buckets, *self.volumes):
                ours, theirs = (f"{place_on_node(each)}/" for each in (directory, destination))
                if theirs.startswith(ours) or (ours.startswith(theirs) and destination in buckets):
                    message = f"overlaps the mount at {destination}, which a restore would empty"
                    yield Problem(("job", "checkpoint_dir"), message)
        if self.pool and self.service:
            yield Problem(("pool",), "cannot be used together with service")
        if REGISTRY_LOGIN & self.envs.keys() and REGISTRY_LOGIN & self.secrets.keys():
            yield Problem(("secrets",), "put SKYPILOT_DOCKER_* all in envs or all in secrets")
