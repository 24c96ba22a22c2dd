"""What is wrong with a file or flag, where, and how to say it."""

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

_PLAIN_WORDS = {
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
        return replace(self, path=(*keys, *self.path))


class SpecError(InvalidInputError):
    """Everything that is wrong with one input, a problem to a line."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(dict.fromkeys(problems))
        super().__init__(self.problems)

    def __str__(self) -> str:
        lines = [str(problem) for problem in self.problems[:MAX_PROBLEMS_SHOWN]]
        if hidden := len(self.problems) - len(lines):
            lines.append(f"... and {hidden} more")
        return "\n".join(lines)


@dataclass(frozen=True)
class RefusedKey:
    """Stands in for the value of a key that may not be there, to carry the reason to its error."""

    reason: str


def nearest_name_hint(name: str, valid: Iterable[str]) -> str:
    by_folded = {option.casefold(): option for option in valid}
    if close := difflib.get_close_matches(name.casefold(), by_folded, n=1):
        return f"did you mean {by_folded[close[0]]!r}?"
    return f"expected one of {', '.join(by_folded.values())}"


def unknown_key(key: str, valid: Iterable[str]) -> RefusedKey:
    return RefusedKey(f"unknown key; {nearest_name_hint(key, valid)}")


def refuse_any(problems: Iterable[Problem]) -> None:
    """For a validator: fails with all of the problems, each at its own key."""
    errors = [
        InitErrorDetails(type="value_error", loc=each.path, input=None, ctx={"error": each.message})
        for each in problems
    ]
    if errors:
        raise ValidationError.from_exception_data("conflicts", errors, hide_input=True)


def problems_of(error: ValidationError) -> list[Problem]:
    return [
        Problem(tuple(key for key in details["loc"] if key not in _NOT_KEYS), _message(details))
        for details in error.errors(include_url=False)
    ]


def _message(details: ErrorDetails) -> str:
    if isinstance(details["input"], RefusedKey):
        return details["input"].reason
    if details["type"] == "value_error":
        return str(details["ctx"]["error"])
    return _PLAIN_WORDS.get(details["type"]) or details["msg"].replace("Input should", "must")
