"""Providers' sections of the config: their base class, and how they are found and parsed.

Each provider registers its model in the entry point group `jobsctl.provider_configs`. A model is
imported only when its section is given or asked for.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, ValidationError

from jobsctl import plugins
from jobsctl.spec.base.field_types import Name, as_free_form_map, unchecked_section
from jobsctl.spec.base.section import Section

ENTRY_POINTS = "jobsctl.provider_configs"

# SkyPilot's providers that jobsctl lacks. Their sections are accepted, with a warning.
_UNSUPPORTED: dict[str, type[Section] | None] = {
    "slurm": unchecked_section(
        "SlurmConfig",
        """allowed_clusters cluster_configs container_mounts cpu_partition gpu_partition_map pricing
        prometheus provision_timeout quota remote_identity sbatch_options submit_as_user
        username_map""",
    ),
    "vast": unchecked_section(
        "VastConfig", "create_instance_kwargs datacenter_only remote_identity"
    ),
    "oci": None,
}
_IDENTITY_KEYWORDS = ("LOCAL_CREDENTIALS", "SERVICE_ACCOUNT", "NO_UPLOAD", "NONE")

_is_stored = ContextVar("is_stored", default=False)


def _keyword_or_name(identity: str) -> str:
    return identity.upper() if identity.upper() in _IDENTITY_KEYWORDS else identity


RemoteIdentity = Annotated[Name, AfterValidator(_keyword_or_name)]


class ProviderConfig(Section):
    """The base class of a provider's section of the config. Every field needs a default."""

    section: ClassVar[str]
    """The section's key, which is also the name of the provider and of its entry points."""

    @classmethod
    def of(cls, config: Section) -> Self:
        """This provider's section of a `Config`, or its defaults if none was given."""
        given = (config.model_extra or {}).get(cls.section, cls.model_construct())
        return given if isinstance(given, cls) else cls.model_validate(given)


def section_names() -> list[str]:
    return sorted({*plugins.installed(ENTRY_POINTS), *_UNSUPPORTED})


def section_model(name: str) -> type[Section] | None:
    """Import a section's model. A section that has none is kept as plain data."""
    return plugins.load(ENTRY_POINTS, name) or _UNSUPPORTED.get(name)


def is_section(name: str) -> bool:
    return _is_stored.get() or name in section_names()


def parse_section(name: str, data: Any) -> Section | dict[str, Any]:
    if model := section_model(name):
        with suppress(ValidationError) if _is_stored.get() else nullcontext():
            return model.model_validate(data)
    return as_free_form_map(data)


@contextmanager
def parsing_stored_config() -> Iterator[None]:
    """Keep a section as plain data if its plug-in has been uninstalled, or now rejects it.

    This is no validation context, because that would not pass through `JobSpec.__init__`.
    """
    token = _is_stored.set(True)
    try:
        yield
    finally:
        _is_stored.reset(token)
