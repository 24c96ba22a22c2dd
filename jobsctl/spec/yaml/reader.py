"""Reads YAML within limits, keeping each value's line and spelling."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import yaml

from jobsctl.spec.base.errors import Problem, SpecError
from jobsctl.spec.yaml.values import Located, LocatedList, LocatedMap, Unquoted

MAX_FILE_BYTES = 1 << 20
MAX_DEPTH = 50
# These two are counted with every alias expanded.
MAX_VALUES = 100_000
MAX_CHARACTERS = 4 * MAX_FILE_BYTES

# Only its events are used: building the tree here is what lets the limits stop a file early.
_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_STANDARD_TAG = "tag:yaml.org,2002:"
_KNOWN_TAGS = {"str", "int", "float", "bool", "null", "timestamp", "map", "seq", "set"}
_SYNTAX_HINTS = {
    r"(?m)^ *\t": "indent with spaces, not tabs",
    "\xa0": "a no-break space here or on the line before must be an ordinary space",
    "```": "remove the Markdown fence",
    r"(?m)^[ -]*\w+: [^'\"{\[#]*: ": "put quotes around a value that holds ': '",
}


@dataclass(frozen=True)
class YamlFile:
    """A parsed file: its documents, with line numbers, and its non-fatal problems."""

    name: str
    documents: LocatedList
    """Without the empty ones."""
    problems: list[Problem]
    """Those that did not stop the reading."""

    def locate(self, problem: Problem, root: Any) -> Problem:
        """Give a problem the line of the deepest key on its path that the file has."""
        node, line = root, getattr(root, "line", 1)
        for key in problem.path:
            if not isinstance(node, Located) or key not in node.lines:
                break
            line, node = node.lines[key], node[key]  # type: ignore[index]
        return Problem(problem.path, problem.message, self.name, line)

    def error(self, problems: Iterable[Problem] = ()) -> SpecError:
        """An error with these problems and the file's own, in order of line."""
        return SpecError(sorted([*self.problems, *problems], key=lambda each: each.line or 0))


def read_small_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise SpecError([Problem((), f"cannot be read: {reason}", str(path))]) from None
    if len(content) > MAX_FILE_BYTES:
        raise SpecError([Problem((), "is larger than the limit of 1 MiB", str(path))])
    return content


def read_yaml(path: Path) -> YamlFile:
    return parse_yaml(read_small_file(path), str(path))


def parse_yaml(content: bytes, name: str) -> YamlFile:
    try:
        text = yaml.reader.Reader(content).buffer.removeprefix("\ufeff").removesuffix("\0")
        return _TreeBuilder(text, name).build()
    except yaml.reader.ReaderError as error:
        message = f"is not UTF-8 or UTF-16 text ({error.reason}, at offset {error.position})"
        raise SpecError([Problem((), message, name)]) from None
    except yaml.MarkedYAMLError as error:
        raise SpecError([_syntax_problem(error, text, name)]) from None


def _syntax_problem(error: yaml.MarkedYAMLError, text: str, name: str) -> Problem:
    # Not str(error), which may quote the line, and a secret with it.
    message = f"not valid YAML: {error.problem}"
    if error.context and error.context_mark:
        message += f" ({error.context} from line {error.context_mark.line + 1})"
    if error.problem_mark is None:
        return Problem((), message, name)
    line = error.problem_mark.line + 1
    nearby = "\n".join(text.split("\n")[max(line - 2, 0) : line])
    hints = [hint for pattern, hint in _SYNTAX_HINTS.items() if re.search(pattern, nearby)]
    return Problem((), "; ".join([message, *hints]), name, line)


class _Anchored(NamedTuple):
    """An anchored value, and how much each alias of it counts against the limits."""

    value: Any
    values: int
    characters: int
    height: int


class _TreeBuilder:
    """Builds the documents from the parser's events, and enforces the limits."""

    def __init__(self, text: str, name: str) -> None:
        self._text = text
        self._name = name
        self._events: Iterator[Any] = yaml.parse(text, _Parser)
        self._schema = yaml.SafeLoader("")
        self._anchors: dict[str, _Anchored] = {}
        self._problems: list[Problem] = []
        self._values = self._characters = self._deepest = 0

    def build(self) -> YamlFile:
        documents = LocatedList(line=1)
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (root := self._node(event, 0)) is not None:
                documents.lines[len(documents)] = _line(event)
                documents.append(root)
        return YamlFile(self._name, documents, self._problems)

    def _node(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        if event.tag not in (None, "!") and _tag_name(event.tag) not in _KNOWN_TAGS:
            self._fail(event, "unknown YAML tag; put quotes around a value that starts with '!'")
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = depth
        self._count(event, 1, len(getattr(event, "value", "")), depth)
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._list(event, depth + 1)
        else:
            value = self._map(event, depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(
                value, self._values - values, self._characters - characters, self._deepest - depth
            )
        self._deepest = max(deepest, self._deepest)
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        if (anchored := self._anchors.get(event.anchor)) is None:
            self._fail(event, "unknown YAML alias; put quotes around a value that starts with '*'")
        self._count(event, anchored.values, anchored.characters, depth + anchored.height)
        return anchored.value

    def _scalar(self, event: Any) -> str | None:
        text: str = event.value
        tag = event.tag or self._schema.resolve(yaml.ScalarNode, text, event.implicit)
        kind = _tag_name(tag)
        if kind == "null":
            return None
        # YAML 1.1 has base-60 numbers, but whoever writes 12:30 means a time.
        if kind not in ("bool", "int", "float") or ":" in text:
            return text
        try:
            value = self._schema.yaml_constructors[tag](self._schema, yaml.ScalarNode(tag, text))
            return Unquoted(text, value) if math.isfinite(value) else text
        except (ValueError, LookupError, OverflowError):
            return text

    def _list(self, start: Any, depth: int) -> LocatedList:
        items = LocatedList(_line(start))
        for event in self._children(start, items):
            items.lines[len(items)] = _line(event)
            items.append(self._node(event, depth))
        return items

    def _map(self, start: Any, depth: int) -> LocatedMap:
        entries = LocatedMap(_line(start))
        inherited: list[Any] = []
        for event in self._children(start, entries):
            key = self._key(event, depth)
            value = self._node(next(self._events), depth)
            if key == "<<" and not getattr(event, "style", None):
                inherited += value if isinstance(value, list) else [value]
            elif key in entries:
                message = f"repeated key; the first is on line {entries.lines[key]}"
                self._problems.append(Problem((key,), message, self._name, _line(event)))
            else:
                entries[key], entries.lines[key] = value, _line(event)
        for parent in inherited:
            if not isinstance(parent, LocatedMap):
                self._fail(start, "'<<' takes a map, or a list of maps")
            for key in [key for key in parent if key not in entries]:
                entries[key], entries.lines[key] = parent[key], parent.lines[key]
        return entries

    def _key(self, event: Any, depth: int) -> str:
        key = self._node(event, depth)
        if isinstance(key, Located):
            self._fail(event, "a key must be text; put quotes around a value that starts with '{'")
        return str(getattr(event, "value", key))

    def _children(self, start: Any, collection: Located) -> Iterator[Any]:
        event: Any
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event
        if start.flow_style:
            source = self._text[start.end_mark.index - 1 : event.end_mark.index]  # type: ignore[union-attr]
            collection.flow_text = source.replace("\r\n", "\n")

    def _count(self, event: Any, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            self._fail(event, f"nested more than {MAX_DEPTH} levels deep")
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            limit = f"{MAX_VALUES:,} values or {MAX_CHARACTERS >> 20} MiB"
            self._fail(event, f"too large: over {limit} with its aliases written out")

    def _fail(self, event: Any, message: str) -> NoReturn:
        raise SpecError([Problem((), message, self._name, _line(event))])


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _tag_name(tag: str) -> str:
    return tag.removeprefix(_STANDARD_TAG)
