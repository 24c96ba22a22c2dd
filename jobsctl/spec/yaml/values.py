"""YAML values that keep their line and their original spelling."""

from typing import Any, Self


class Unquoted(str):
    """A scalar that YAML would make a number or a boolean.

    It stays text, since only its field knows whether `3.10` is a number or a version.
    """

    value: bool | int | float

    def __new__(cls, text: str, value: bool | int | float) -> Self:
        scalar = super().__new__(cls, text)
        scalar.value = value
        return scalar


class Located:
    """A collection that was read from a file, with its line and those of its items."""

    def __init__(self, line: int) -> None:
        self.line = line
        self.lines: dict[str | int, int] = {}
        """Where each key or item is."""
        self.flow_text: str | None = None
        """The source text, if it was written in brackets or braces."""


class LocatedMap(Located, dict[str, Any]):
    """A map with line numbers."""


class LocatedList(Located, list[Any]):
    """A list with line numbers."""


def with_yaml_types(value: Any) -> Any:
    """Plain data, with numbers and booleans as YAML understands them."""
    if isinstance(value, Unquoted):
        return value.value
    if isinstance(value, dict):
        return {key: with_yaml_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [with_yaml_types(item) for item in value]
    return value
