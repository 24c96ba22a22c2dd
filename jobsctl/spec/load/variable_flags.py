"""Reads variables from the command line: `--env`, `--secret` and their files."""

import io
import os
from collections.abc import Sequence
from pathlib import Path

from jobsctl.spec.base.errors import Problem, SpecError
from jobsctl.spec.base.field_types import as_text
from jobsctl.spec.job.variables import NAME_RULE, is_variable_name
from jobsctl.spec.yaml.reader import read_small_file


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


def read_env_file(path: Path | str | None) -> dict[str, str]:
    if path is None:
        return {}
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
