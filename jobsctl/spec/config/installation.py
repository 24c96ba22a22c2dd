"""The config that is about the installation. It counts only in the home, and no job carries it."""

from collections.abc import Iterator

from jobsctl.spec.config.model import Config

_SECTIONS = ("team", "notifications", "api_server", "db", "jobs.controller")
# Jobs do carry these, for the controller to refuse a value that is not its own.
CAPS = ("max_machines", "max_hourly_cost", "max_log_size")
_OF_CONTROLLERS_MACHINE = (
    *("infra", "cloud", "region", "zone", "any_of", "ordered", "instance_type", "image_id"),
    *("cpus", "memory", "accelerators", "use_spot", "max_hourly_cost", "labels"),
    *("disk_size", "disk_tier", "network_tier"),
)
_ACTED_ON = {
    *("team.allow", "team.buckets", "notifications"),
    *("api_server.endpoint", "api_server.service_account_token"),
    *(f"jobs.controller.resources.{key}" for key in _OF_CONTROLLERS_MACHINE),
    *(f"jobs.controller.autostop{key}" for key in ("", ".idle_minutes", ".down")),
    *(f"jobs.controller.{kind}_logs_gc_retention_hours" for kind in ("task", "controller")),
}


def installation_keys(config: Config) -> list[str]:
    sections = tuple(f"{section}." for section in _SECTIONS)
    return [key for key in config.given_keys() if f"{key}.".startswith(sections)]


def is_acted_on(key: str) -> bool:
    return key in _ACTED_ON


def remarks_on_home(config: Config) -> Iterator[str]:
    for key in installation_keys(config):
        if not is_acted_on(key):
            yield f"`{key}` has no effect"
    if config.api_server.service_account_token and not config.api_server.endpoint:
        yield "`api_server.service_account_token` has no effect without `api_server.endpoint`"


def remarks_on_other_layer(config: Config) -> Iterator[str]:
    """Or a cloned repository could choose, say, the controller that secrets go to."""
    for key in installation_keys(config):
        yield f"`{key}` has no effect" + " outside the home's config.yaml" * is_acted_on(key)
    for cap in sorted(config.jobs.model_fields_set.intersection(CAPS)):
        yield f"`jobs.{cap}` can be changed only in the controller's own config.yaml"


def for_jobs(config: Config, *, is_home: bool) -> Config:
    """Another layer's `admin_policy` stays, so that the job is refused rather than run without."""
    if not config.model_fields_set:
        return config
    data = config.written()
    data.get("jobs", {}).pop("controller", None)
    left_out = (*_SECTIONS, "admin_policy") if is_home else _SECTIONS
    return Config.model_validate({k: v for k, v in data.items() if v != {} and k not in left_out})
