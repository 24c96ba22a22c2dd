"""What a well-formed job can ask for that jobsctl, or one of its providers, does not do."""

from collections.abc import Iterator
from dataclasses import dataclass

from jobsctl import storage
from jobsctl.errors import InvalidInputError
from jobsctl.providers.base import Provider
from jobsctl.providers.registry import provider_class, provider_names
from jobsctl.recovery.registry import strategy_name, strategy_names
from jobsctl.spec import Candidate, Config, JobSpec, TaskSpec
from jobsctl.spec.config.installation import CAPS
from jobsctl.storage.mounts import bucket_mounts

# Acted on wherever the job runs.
EVERYWHERE = frozenset(
    {
        *("name", "num_nodes", "workdir", "workdir.url", "file_mounts", "envs", "secrets"),
        *("setup", "run", "job.preemption_signal", "job.max_duration", "job.budget"),
        *("job.stall_timeout", "job.wait_for_scheduling_timeout", "job.keep_on_failure"),
        *("job.deadline", "job.expected_duration", "resources.priority", "resources.autostop"),
        *("job.preemption_lead", "job.checkpoint_dir", "pool"),
        *(f"config.jobs.{cap}" for cap in CAPS),
        *("resources.cloud", "resources.region", "resources.zone", "resources.use_spot"),
        *("resources.cpus", "resources.memory", "resources.accelerators"),
        *("resources.job_recovery", "resources.max_hourly_cost"),
        *("config.allowed_clouds", "config.jobs.unreachable_timeout", "config.hooks"),
        *storage.HONOURS,
    }
)
_NOWHERE = {
    "service": "jobsctl runs jobs that end",
    "managed_secrets": "list them under `secrets`, and pass --secret",
    "config.admin_policy": "it counts only in the controller's own config.yaml",
}
# Without one of these a job would not do what it says. Any other key can be done without.
_ESSENTIAL = (
    *("volumes", "volume_mounts", "resources.volumes"),
    *("resources.image_id", "resources.instance_type", "resources.accelerator_args"),
)


@dataclass(frozen=True)
class Unsupported:
    message: str
    blocks: bool


def job_gaps(spec: JobSpec) -> Iterator[Unsupported]:
    """Those that no choice of place can close."""
    for task in spec.tasks:
        if (strategy := strategy_name(task)) not in strategy_names():
            yield Unsupported(
                f"there is no strategy {strategy}, only {', '.join(strategy_names())}", True
            )
        for key in sorted(_keys_of(task) & _NOWHERE.keys()):
            yield Unsupported(f"`{key}` is not supported: {_NOWHERE[key]}", True)
        yield from (Unsupported(remark, False) for remark in _remarks_on(task, strategy))
    if spec.termination_delay is not None and not spec.primary_tasks:
        yield Unsupported("`termination_delay` has no effect without `primary_tasks`", False)


def cloud_gaps(
    task: TaskSpec, candidate: Candidate, cloud: str, kind: type[Provider] | None
) -> Iterator[Unsupported]:
    if kind is None:
        yield Unsupported(
            f"jobsctl has no provider {cloud}, only {', '.join(provider_names())}", True
        )
        return
    for key in sorted(_asked_of_provider(task, candidate) - kind.honours):
        if _cloud_of(key) in (None, cloud):
            yield _gap(key, f"on {cloud}")


def remarks(spec: JobSpec) -> list[str]:
    """What can be said without knowing which clouds are enabled."""
    gaps = list(job_gaps(spec))
    for task in spec.tasks:
        gaps += _bucket_gaps(task)
        for candidate in task.candidates:
            clouds = [candidate.cloud] if candidate.cloud else task.config.allowed_clouds or ()
            for cloud in clouds:
                gaps += cloud_gaps(task, candidate, cloud, provider_class(cloud))
            if not clouds:
                gaps += (
                    _gap(key, "on any provider")
                    for key in sorted(_asked_of_provider(task, candidate))
                    if _cloud_of(key) in (None, *provider_names()) and not is_honoured(key)
                )
    return list(dict.fromkeys(gap.message for gap in gaps))


def is_honoured(key: str) -> bool:
    """By jobsctl itself, or by any provider that is installed."""
    kinds = filter(None, map(provider_class, provider_names()))
    return key in EVERYWHERE or any(key in kind.honours for kind in kinds)


def _remarks_on(task: TaskSpec, strategy: str) -> Iterator[str]:
    if task.job.expected_duration and task.job.deadline is None:
        yield "`job.expected_duration` has no effect without `job.deadline`"
    if task.job.deadline is not None and strategy != "DEADLINE":
        why = "it takes `job.expected_duration`, and no other strategy"
        yield f"`job.deadline` will be reported if missed, but not steered for: {why}"
    if any(c.autostop and c.autostop.hook_timeout and not c.autostop.hook for c in task.candidates):
        yield "`resources.autostop.hook_timeout` has no effect without a `hook` beside it"
    if any({"stop", "down"} & set(hook.events) for hook in task.config.hooks):
        when = "when an idle machine ends itself, not when jobsctl removes it"
        yield f"`stop` and `down` hooks run only {when}"
    for cloud in sorted(task.config.model_extra or ()):
        if cloud not in provider_names():
            yield f"`config.{cloud}` has no effect, as jobsctl has no such provider"
    if not task.run and not task.pool:
        yield "a task with no `run` succeeds at once, without even its `setup`"


def _bucket_gaps(task: TaskSpec) -> list[Unsupported]:
    try:
        return [
            Unsupported(remark, False) for mount in bucket_mounts(task) for remark in mount.remarks
        ]
    except InvalidInputError as error:  # a variable's value may yet put it right
        return [] if "$" in str(task.file_mounts) else [Unsupported(str(error), True)]


def _gap(key: str, where: str) -> Unsupported:
    blocks = key in _ESSENTIAL
    return Unsupported(
        f"`{key}` {'is not supported' if blocks else 'has no effect'} {where}", blocks
    )


def _keys_of(task: TaskSpec) -> frozenset[str]:
    return task.settings() | {f"config.{key}" for key in task.config.settings()}


def _asked_of_provider(task: TaskSpec, candidate: Candidate) -> frozenset[str]:
    resources = {f"resources.{key}" for key in candidate.settings()}
    return (_keys_of(task) | resources) - EVERYWHERE - set(_NOWHERE)


def _cloud_of(key: str) -> str | None:
    top, _, rest = key.partition(".")
    section = rest.partition(".")[0]
    return section if top == "config" and section not in Config.model_fields else None
