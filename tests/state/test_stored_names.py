"""Names in the database and on the wire are released, whatever the classes are called."""

import dataclasses
import enum
import typing
from pathlib import Path

from pydantic_core import to_json

from jobsctl.events import Event
from jobsctl.lifecycle.model import Job
from jobsctl.protocol import messages

RELEASED = Path(__file__).with_name("formats") / "names.txt"


def names_in(annotation):
    """Each field's stored name, with those of the fields and enum values inside it."""
    if dataclasses.is_dataclass(annotation):
        hints = typing.get_type_hints(annotation)
        for field in dataclasses.fields(annotation):
            name = field.metadata.get("alias", field.name)
            yield name
            for inner in names_in(hints[field.name]):
                yield name + (inner if inner.startswith("=") else f".{inner}")
    elif isinstance(annotation, type) and issubclass(annotation, enum.Enum):
        yield from (f"={member.value}" for member in annotation)
    for argument in typing.get_args(annotation):
        yield from names_in(argument)


def defaults_in(annotation, prefix=""):
    """Each default of a field, and of the fields inside it, by stored name."""
    if dataclasses.is_dataclass(annotation):
        hints = typing.get_type_hints(annotation)
        for field in dataclasses.fields(annotation):
            name = prefix + field.metadata.get("alias", field.name)
            if field.default is not dataclasses.MISSING and not dataclasses.is_dataclass(
                field.default
            ):
                yield f"{name} = {to_json(field.default).decode()}"
            yield from defaults_in(hints[field.name], f"{name}.")
    for argument in typing.get_args(annotation):
        yield from defaults_in(argument, prefix)


def leaves(base):
    return [leaf for subclass in base.__subclasses__() for leaf in leaves(subclass) or [subclass]]


def test_no_stored_or_wire_name_has_changed():
    types = {f"message {kind}": each for kind, each in messages._KINDS.items()}
    types |= {f"event {each.kind}": each for each in leaves(Event)}
    current = {f"{kind} {name}" for kind, each in types.items() for name in names_in(each)}
    current |= {*types, *(f"job {name}" for name in names_in(Job))}
    assert set(RELEASED.read_text().splitlines()) - current == set()


def test_no_default_of_a_stored_job_has_changed():
    """A value that equals its default is not stored, so a new default would change old jobs."""
    pinned = RELEASED.with_name("defaults.txt").read_text().splitlines()
    assert sorted(set(defaults_in(Job))) == pinned, "add new fields, and migrate changed ones"


def test_each_event_has_a_kind_of_its_own():
    kinds = [each.kind for each in leaves(Event)]
    assert all(kinds) and len(set(kinds)) == len(kinds)
