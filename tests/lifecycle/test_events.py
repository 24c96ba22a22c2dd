"""The messages of events."""

import string
import typing

import pytest

from jobsctl import events

TEMPLATED = [each for each in vars(events).values() if hasattr(each, "template")]


@pytest.mark.parametrize("event", TEMPLATED, ids=lambda event: event.__name__)
def test_a_template_names_only_fields_that_its_event_has(event):
    paths = [path for _, path, _, _ in string.Formatter().parse(event.template) if path]
    for path in paths:
        *parents, last = path.split(".")
        owner = event
        for name in parents:
            owner = typing.get_type_hints(owner)[name]
        assert last in typing.get_type_hints(owner) or hasattr(owner, last)
