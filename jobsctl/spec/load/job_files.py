"""Reads a job file, and checks only its syntax and types."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jobsctl.spec.base.errors import Problem, SpecError
from jobsctl.spec.job.job import JobHeader, JobSpec
from jobsctl.spec.job.task import TaskSpec
from jobsctl.spec.yaml.reader import YamlFile, read_yaml
from jobsctl.spec.yaml.values import LocatedList, LocatedMap


@dataclass(frozen=True)
class JobFile:
    """A file's documents, arranged as the fields of a `JobSpec`."""

    file: YamlFile
    fields: LocatedMap

    @classmethod
    def read(cls, path: Path) -> "JobFile":
        file = read_yaml(path)
        documents = file.documents
        if not documents:
            raise SpecError([Problem((), "is empty; a job needs at least `run:`", file.name)])
        has_header = len(documents) > 1 and _is_header(documents[0])
        fields = documents[0] if has_header else LocatedMap(documents.lines[0])
        tasks = LocatedList(fields.line)
        for index in range(has_header, len(documents)):
            tasks.lines[len(tasks)] = documents.lines[index]
            tasks.append(documents[index])
        fields["tasks"], fields.lines["tasks"] = tasks, tasks.line
        return cls(file, fields)

    def spec(self) -> JobSpec:
        try:
            spec = JobSpec(**self.fields)
        except SpecError as error:
            raise self.located(error) from None
        if self.file.problems:
            raise self.file.error()
        return spec

    def located(self, error: SpecError) -> SpecError:
        """The same error, with lines of this file in place of task numbers."""
        problems = [
            problem if problem.origin else self.file.locate(problem, self.fields)
            for problem in error.problems
        ]
        return self.file.error(
            replace(problem, path=problem.path[2:]) if problem.path[:1] == ("tasks",) else problem
            for problem in problems
        )


def read_job(path: Path) -> JobSpec:
    """Read a job as written. It needs no local paths, and no values for required variables."""
    return JobFile.read(path).spec()


def _is_header(document: Any) -> bool:
    """Whether a document is a job's header.

    Only known keys count, so that a misspelt key gets the right suggestion.
    """
    if not isinstance(document, dict) or "tasks" in document:
        return False
    if document.keys() & JobHeader.fields_by_key().keys() - {"name"}:
        return True
    return "name" in document and not document.keys() & TaskSpec.fields_by_key().keys() - {"name"}
