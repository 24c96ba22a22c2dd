"""The config keys that are about the installation.

They have an effect only in the home's config.yaml, and no job carries them.
"""

from collections.abc import Iterator

from jobsctl.spec.config.model import Config

_SECTIONS = ("team", "notifications", "api_server", "db", "jobs.controller")
# Jobs do carry these, so that the controller can reject a value that differs from its own.
CAPS = ("max_machines", "max_hourly_cost", "max_log_size")
_CONTROLLER_RESOURCES = """
    infra cloud region zone any_of ordered instance_type image_id cpus memory accelerators use_spot
    max_hourly_cost labels disk_size disk_tier network_tier
""".split()  # noqa: SIM905
SUPPORTED_KEYS = """
    team.allow team.buckets notifications api_server.endpoint api_server.service_account_token
    jobs.controller.autostop jobs.controller.autostop.idle_minutes jobs.controller.autostop.down
    jobs.controller.task_logs_gc_retention_hours jobs.controller.controller_logs_gc_retention_hours
    jobs.controller.max_total_log_size team.max_machines_per_user team.max_hourly_cost_per_user
""".split()  # noqa: SIM905
SUPPORTED_KEYS += [f"jobs.controller.resources.{key}" for key in _CONTROLLER_RESOURCES]


def installation_keys(config: Config) -> list[str]:
    """The installation's keys that the config sets."""
    sections = tuple(f"{section}." for section in _SECTIONS)
    return [key for key in config.given_keys() if f"{key}.".startswith(sections)]


def config_warnings(config: Config) -> Iterator[str]:
    """A warning for each of the installation's keys that has no effect even in the home."""
    for key in installation_keys(config):
        if key not in SUPPORTED_KEYS:
            yield f"`{key}` has no effect"
    if config.api_server.service_account_token and not config.api_server.endpoint:
        yield "`api_server.service_account_token` has no effect without `api_server.endpoint`"


def other_layer_warnings(config: Config) -> Iterator[str]:
    """A warning for each of the installation's keys in a layer other than the home's.

    They are ignored there, or a cloned repository could choose the controller that gets secrets.
    """
    for key in installation_keys(config):
        where = " outside the home's config.yaml" if key in SUPPORTED_KEYS else ""
        yield f"`{key}` has no effect{where}"
    for limit in sorted(config.jobs.model_fields_set.intersection(CAPS)):
        yield f"`jobs.{limit}` can be changed only in the controller's own config.yaml"


def for_jobs(config: Config, *, is_home: bool) -> Config:
    """The config without the installation's keys.

    Another layer's `admin_policy` stays, so that the job is rejected instead of run without it.
    """
    if not config.model_fields_set:
        return config
    data = config.written()
    data.get("jobs", {}).pop("controller", None)
    left_out = (*_SECTIONS, "admin_policy") if is_home else _SECTIONS
    return Config.model_validate({k: v for k, v in data.items() if v != {} and k not in left_out})
