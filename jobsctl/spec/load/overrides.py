"""The flags that override a job file, and how they are applied."""

import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from jobsctl.errors import InvalidInputError
from jobsctl.spec.base.errors import Problem, SpecError, problems_of
from jobsctl.spec.base.field_types import as_list, as_text
from jobsctl.spec.job.infra import PLACE_KEYS, split_infra
from jobsctl.spec.job.resources import Alternative
from jobsctl.spec.job.task import TaskSpec
from jobsctl.spec.job.variables import NAME_RULE, REGISTRY_LOGIN, is_variable_name
from jobsctl.spec.yaml.reader import read_small_file

Data = dict[str, Any]


@dataclass(frozen=True)
class Overrides:
    """The flags of `submit`. They apply to every task of the job."""

    name: str | None = None
    workdir: Path | str | None = None
    git_url: str | None = None
    git_ref: str | None = None
    num_nodes: int | None = None
    env: Sequence[str] = ()
    env_file: Sequence[Path | str] = ()
    secret: Sequence[str] = field(default=(), repr=False)
    secret_file: Sequence[Path | str] = ()
    config: Sequence[str] = ()
    resources: Mapping[str, object] = field(default_factory=dict)
    """By key of `resources`. None is "not given", and "none" clears the file's value."""


def apply_overrides(job: Data, overrides: Overrides) -> None:
    """Apply the flags to a job's plain data. `--config` is a layer: see `Layers`."""
    tasks: list[Data] = job["tasks"]
    given = {"name": overrides.name, "num_nodes": overrides.num_nodes, "workdir": overrides.workdir}
    flags = _checked(TaskSpec, {key: value for key, value in given.items() if value is not None})
    if "name" in flags:
        job["name"] = flags["name"] if len(tasks) == 1 else flags.pop("name")
    resources = _resource_flags(overrides.resources)
    for task in tasks:
        task |= flags
        _override_repository(task, overrides)
        if resources:
            _override_resources(task.setdefault("resources", {}), resources)
    _override_variables(tasks, overrides)


def _checked(model: type[TaskSpec | Alternative], flags: Data) -> Data:
    """Validate flags that are named after a model's keys, and return them as plain data."""
    try:
        return model.model_validate(flags).written() if flags else {}
    except ValidationError as error:
        raise SpecError(
            Problem((), problem.message, "--" + str(problem.path[0]).replace("_", "-"))
            for problem in problems_of(error)
        ) from None


def _override_repository(task: Data, overrides: Overrides) -> None:
    given = {"url": overrides.git_url, "ref": overrides.git_ref}
    if not (flags := {key: value for key, value in given.items() if value is not None}):
        return
    if overrides.workdir is not None:
        raise InvalidInputError("--workdir cannot be used together with --git-url or --git-ref")
    repository = (task["workdir"] if isinstance(task.get("workdir"), dict) else {}) | flags
    if "url" not in repository:
        raise InvalidInputError("--git-ref needs --git-url, or a workdir with a url")
    task["workdir"] = repository


def _resource_flags(given: Mapping[str, object]) -> Data:
    """The checked flags, with None for each value to clear and `infra` as its three parts."""
    flags = {key: value for key, value in given.items() if value not in (None, (), [])}
    for key, value in flags.items():
        # A strategy of "none" is the default one, and leaves the restart limits alone.
        if key != "job_recovery" and [str(item).lower() for item in as_list(value)] == ["none"]:
            flags[key] = None
    flags = _checked(Alternative, flags)
    if "infra" in flags and flags.keys() & PLACE_KEYS:
        raise InvalidInputError("--infra cannot be used together with --cloud, --region or --zone")
    return _with_infra_split(flags)


def _with_infra_split(resources: Data) -> Data:
    if "infra" in resources:
        infra = resources.pop("infra")
        place = dict.fromkeys(PLACE_KEYS) | (split_infra(infra) if infra else {})
        resources |= {key: part for key, part in place.items() if not resources.get(key)}
    return resources


def with_alternatives(resources: Data) -> list[Data]:
    """`resources` itself, and each entry of its `any_of` and `ordered`."""
    return [resources, *resources.get("any_of", ()), *resources.get("ordered", ())]


def _override_resources(resources: Data, flags: Data) -> None:
    for level in with_alternatives(resources):
        if flags.keys() & PLACE_KEYS:
            _with_infra_split(level)
        for key, value in flags.items():
            if key == "job_recovery" and level.get(key):
                level[key] |= value
            elif level is resources or key in level:
                level[key] = value


def _override_variables(tasks: list[Data], overrides: Overrides) -> None:
    envs = read_env_files(overrides.env_file) | variables_of_flags("--env", overrides.env)
    secrets = read_env_files(overrides.secret_file)
    secrets |= variables_of_flags("--secret", overrides.secret)
    # What any task calls a secret is one, whichever flag brings its value.
    declared = {name for task in tasks for name in task.get("secrets", ())} | REGISTRY_LOGIN
    secrets = {name: value for name, value in envs.items() if name in declared} | secrets
    for task in tasks:
        login = {k: v for k, v in task.get("envs", {}).items() if k in REGISTRY_LOGIN}
        all_secrets = login | task.pop("secrets", {}) | secrets
        all_envs = task.pop("envs", {}) | envs
        task["secrets"] = all_secrets or None
        task["envs"] = {k: v for k, v in all_envs.items() if k not in all_secrets} or None


def variables_of_flags(flag: str, items: Sequence[str]) -> dict[str, str]:
    """Parse flags' values, each of which is NAME=VALUE, or a NAME to copy from the shell."""
    values, problems = {}, []
    for item in items:
        name, equals, given = item.partition("=")
        value = given if equals else os.environ.get(name)
        if problem := _problem(name, value, if_missing="is not set in this shell"):
            problems.append(Problem((), problem, flag))
        values[name] = value or ""
    if problems:
        raise SpecError(problems)
    return values


def read_env_files(paths: Sequence[Path | str]) -> dict[str, str]:
    """Read dotenv files, of which a later one wins."""
    return {name: value for path in paths for name, value in _read_env_file(path).items()}


def _read_env_file(path: Path | str) -> dict[str, str]:
    from dotenv.parser import parse_stream  # Most submissions need not pay for this import.

    content = io.BytesIO(read_small_file(Path(os.path.expanduser(path))))
    try:
        bindings = list(parse_stream(io.TextIOWrapper(content, encoding="utf-8-sig")))
    except UnicodeDecodeError:
        raise SpecError([Problem((), "is not UTF-8 text; save it as UTF-8", str(path))]) from None
    values, problems = {}, []
    for name, value, (source, first_line), unreadable in bindings:
        problem = "expected NAME=VALUE, with any quotes closed" if unreadable else None
        if name is not None and source.strip() != "---":
            problem = _problem(name, value, if_missing=None)
            values[name] = value or ""
        if problem:
            blank_lines = source[: len(source) - len(source.lstrip())].count("\n")
            problems.append(Problem((), problem, str(path), first_line + blank_lines))
    if problems:
        raise SpecError(problems)
    return values


def _problem(name: str, value: str | None, if_missing: str | None) -> str | None:
    # What is not a name may be a secret that lost its name, so it is not quoted.
    if not is_variable_name(name):
        return f"expected NAME=VALUE; {NAME_RULE}"
    if value is None:
        return f"{name} {if_missing}" if if_missing else "expected NAME=VALUE"
    try:
        as_text(value)
    except ValueError as error:
        return f"{name} {error}"
    return None
