"""Errors in a file or flag, each with its key and line, and their messages."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, replace

from pydantic import ValidationError
from pydantic_core import ErrorDetails, InitErrorDetails

from jobsctl.errors import InvalidInputError

KeyPath = tuple[str | int, ...]

MAX_PROBLEMS_SHOWN = 100

# pydantic puts these in an error's location; they are not keys of the file.
_NOT_KEYS = frozenset({"[key]", "<scalar>", "<list>", "<map>"})

_MESSAGES = {
    "bool_parsing": "expected true or false",
    "bool_type": "expected true or false",
    "dict_type": "expected a map of `key: value` lines",
    "float_parsing": "expected a number",
    "float_type": "expected a number",
    "int_from_float": "expected a whole number",
    "int_parsing": "expected a whole number",
    "int_type": "expected a whole number",
    "missing": "is required",
    "model_type": "expected a map of `key: value` lines",
    "tuple_type": "expected a list",
}


@dataclass(frozen=True)
class Problem:
    """One error in a file or flag: the keys that lead to it, and what is wrong."""

    path: KeyPath
    message: str
    origin: str = ""
    """The file or flag, when it is known."""
    line: int | None = None

    def __str__(self) -> str:
        place = f"{self.origin}:{self.line}" if self.line else self.origin
        keys = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.path)
        text = ": ".join(filter(None, (place, keys.removeprefix("."), self.message)))
        return text.encode(errors="backslashreplace").decode().replace("\0", r"\0")

    def under(self, *keys: str | int) -> "Problem":
        """The same problem, with these keys in front of its path."""
        return replace(self, path=(*keys, *self.path))


class SpecError(InvalidInputError):
    """All the problems of one input, printed one to a line."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(dict.fromkeys(problems))
        super().__init__(self.problems)

    def __str__(self) -> str:
        lines = [str(problem) for problem in self.problems[:MAX_PROBLEMS_SHOWN]]
        if hidden := len(self.problems) - len(lines):
            lines.append(f"... and {hidden} more")
        return "\n".join(lines)


@dataclass(frozen=True)
class InvalidKey:
    """A placeholder for the value of an invalid key. It carries the error message."""

    reason: str


def nearest_name_hint(name: str, valid: Iterable[str]) -> str:
    """A "did you mean" hint, or else the list of valid names."""
    by_folded = {option.casefold(): option for option in valid}
    if close := difflib.get_close_matches(name.casefold(), by_folded, n=1):
        return f"did you mean {by_folded[close[0]]!r}?"
    return f"expected one of {', '.join(by_folded.values())}"


def unknown_key(key: str, valid: Iterable[str]) -> InvalidKey:
    return InvalidKey(f"unknown key; {nearest_name_hint(key, valid)}")


def raise_problems(problems: Iterable[Problem]) -> None:
    """Make a validator fail with all of the problems, each at its own key, if there are any."""
    errors = [
        InitErrorDetails(type="value_error", loc=each.path, input=None, ctx={"error": each.message})
        for each in problems
    ]
    if errors:
        raise ValidationError.from_exception_data("conflicts", errors, hide_input=True)


def problems_of(error: ValidationError) -> list[Problem]:
    """Translate pydantic's errors into problems."""
    return [
        Problem(tuple(key for key in details["loc"] if key not in _NOT_KEYS), _message(details))
        for details in error.errors(include_url=False)
    ]


def _message(details: ErrorDetails) -> str:
    if isinstance(details["input"], InvalidKey):
        return details["input"].reason
    if details["type"] == "value_error":
        return str(details["ctx"]["error"])
    return _MESSAGES.get(details["type"]) or details["msg"].replace("Input should", "must")
