"""The model of a job: one task, a pipeline of tasks, or a job group."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import ValidationError

from jobsctl.spec.base.errors import Problem, SpecError, nearest_name_hint, problems_of
from jobsctl.spec.base.field_types import Name, ScalarOrMap, Texts, by_shape, choice
from jobsctl.spec.base.section import Section
from jobsctl.spec.base.units import Seconds
from jobsctl.spec.job.task import TaskSpec

GROUP_KEYS = ("primary_tasks", "termination_delay", "inter_connection")

Delay = Annotated[
    ScalarOrMap[Seconds, dict[Name, Seconds]],
    by_shape("a duration, or a map from task name to duration"),
]


class JobHeader(Section):
    """The first document of a file with several tasks."""

    name: Name | None = None
    execution: Annotated[Literal["serial", "parallel"], choice("serial", "parallel")] = "serial"
    primary_tasks: Texts = ()
    termination_delay: Delay | None = None
    inter_connection: bool | None = None


class JobSpec(JobHeader):
    """A whole job. Given a task's fields in place of `tasks`, it is a job of that one task."""

    tasks: tuple[TaskSpec, ...]

    def __init__(self, /, **fields: Any) -> None:
        if "tasks" not in fields:
            fields = {"tasks": [fields]}
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise SpecError(problems_of(error)) from None

    def model_post_init(self, context: Any, /) -> None:
        if self.name is None and len(self.tasks) == 1 and self.tasks[0].name:
            self.__dict__["name"] = self.tasks[0].name
            self.model_fields_set.add("name")

    def conflicts(self) -> Iterator[Problem]:
        if not self.tasks:
            yield Problem((), "the job has no task")
        elif self.execution == "parallel":
            yield from self._group_conflicts()
        else:
            for key in GROUP_KEYS:
                if key in self.model_fields_set:
                    yield Problem((key,), "needs `execution: parallel`")

    def _group_conflicts(self) -> Iterator[Problem]:
        if not self.name:
            yield Problem(("execution",), "a job group needs a name")
        names: list[str] = []
        for index, task in enumerate(self.tasks):
            path = ("tasks", index, "name")
            if not task.name or not re.fullmatch(r"[A-Za-z0-9_-]+", task.name):
                yield Problem(path, "a group's task needs a name of letters, digits, '-' and '_'")
            elif task.name in names:
                yield Problem(path, f"another task is named {task.name!r}")
            if task.name:
                names.append(task.name)
        for index, name in enumerate(self.primary_tasks):
            if name not in names:
                hint = nearest_name_hint(name, names)
                yield Problem(("primary_tasks", index), f"no task is named {name!r}; {hint}")
        for name in self.termination_delay if isinstance(self.termination_delay, dict) else ():
            if name not in (valid := [*names, "default"]):
                hint = nearest_name_hint(name, valid)
                yield Problem(("termination_delay", name), f"no such task; {hint}")
