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
    """Read one config file. A missing file gives the defaults."""
    return _read_existing(path) if os.path.exists(path) else Config.empty()


@dataclass(frozen=True)
class Layers:
    """The layers of config around a task's own: home and project below it, flags above."""

    home: Config
    project: Config
    flags: Config

    @classmethod
    def read(cls, home: Path, flags: Sequence[str] = ()) -> Self:
        """Read the layers. Each flag is the path of a file, or `a.b=VALUE`."""
        project = next(filter(os.path.exists, PROJECT_FILES), PROJECT_FILES[0])
        from_flags = _merged(map(_read_flag, flags))
        return cls(read_config(home / "config.yaml"), read_config(project), from_flags)

    def merged_with(self, own: Config) -> Config:
        """Merge the layers with a task's own config, without the installation's keys."""
        layers = (self.home, self.project, own, self.flags)
        return _merged(installation.for_jobs(each, is_home=each is self.home) for each in layers)

    def apply(self, spec: JobSpec, on_warning: Callable[[str], object]) -> JobSpec:
        """Give each task its merged config.

        Keys that are dropped are warned of here, as the controller never sees them.
        """
        warnings = list(installation.config_warnings(self.home))
        for config in (self.project, *(task.config for task in spec.tasks), self.flags):
            warnings += installation.other_layer_warnings(config)
        for warning in dict.fromkeys(warnings):
            on_warning(warning)
        tasks = (t.model_copy(update={"config": self.merged_with(t.config)}) for t in spec.tasks)
        return spec.model_copy(update={"tasks": tuple(tasks)})


def load_config(home: Path) -> Config:
    """The merged config of a job that has none of its own."""
    return Layers.read(home).merged_with(Config.empty())


def _merged(layers: Iterable[Config]) -> Config:
    return reduce(Config.merged, layers, Config.empty())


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
