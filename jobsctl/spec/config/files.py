"""Reads config from files and `--config` flags."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from jobsctl.spec.base.errors import Problem, SpecError, problems_of
from jobsctl.spec.config import installation
from jobsctl.spec.config.layering import nested
from jobsctl.spec.config.model import Config
from jobsctl.spec.job.job import JobSpec
from jobsctl.spec.yaml.reader import parse_yaml, read_yaml

PROJECT_FILES = (Path(".jobsctl.yaml"), Path(".sky.yaml"))


def read_config(path: Path) -> Config:
    """One file. A missing file gives the defaults."""
    return _read_existing(path) if os.path.exists(path) else Config.model_construct()


@dataclass(frozen=True)
class Layers:
    """The config that lies under and over a task's own."""

    home: Config
    project: Config
    flags: Config

    @classmethod
    def read(cls, home: Path, flags: Sequence[str] = ()) -> Self:
        """Each flag is a file, or `a.b=VALUE`."""
        project = next(filter(os.path.exists, PROJECT_FILES), PROJECT_FILES[0])
        of_flags = _merged(map(_read_flag, flags))
        return cls(read_config(home / "config.yaml"), read_config(project), of_flags)

    def around(self, own: Config) -> Config:
        """What a task with this config of its own carries."""
        layers = (self.home, self.project, own, self.flags)
        return _merged(installation.for_jobs(each, is_home=each is self.home) for each in layers)

    def apply(self, spec: JobSpec, on_remark: Callable[[str], object]) -> JobSpec:
        """What no task carries is remarked on here, as the controller never sees it."""
        remarks = list(installation.remarks_on_home(self.home))
        for config in (self.project, *(task.config for task in spec.tasks), self.flags):
            remarks += installation.remarks_on_other_layer(config)
        for remark in dict.fromkeys(remarks):
            on_remark(remark)
        tasks = (
            each.model_copy(update={"config": self.around(each.config)}) for each in spec.tasks
        )
        return spec.model_copy(update={"tasks": tuple(tasks)})


def load_config(home: Path) -> Config:
    """What a job without a config of its own would carry."""
    return Layers.read(home).around(Config.model_construct())


def _merged(layers: Iterable[Config]) -> Config:
    return reduce(Config.merged, layers, Config.model_construct())


def _read_existing(path: Path) -> Config:
    file = read_yaml(path)
    layers, problems = [], []
    for document in file.documents:
        try:
            layers.append(Config.model_validate(document))
        except ValidationError as error:
            problems += [file.locate(problem, document) for problem in problems_of(error)]
    if problems or file.problems:
        raise file.error(problems)
    return _merged(layers)


def _read_flag(item: str) -> Config:
    if "=" not in item or os.path.isfile(item):
        return _read_existing(Path(os.path.expanduser(item)))
    key, _, text = item.partition("=")
    value = parse_yaml(os.fsencode(text), f"--config {key}")
    if value.problems:
        raise value.error()
    if not value.documents:
        raise SpecError([Problem((key,), "needs a value after '='", "--config")])
    try:
        return Config.model_validate(nested(key.strip().split("."), value.documents[0]))
    except ValidationError as error:
        problems = (Problem(each.path, each.message, "--config") for each in problems_of(error))
        raise SpecError(problems) from None
