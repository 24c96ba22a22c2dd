"""Finds providers and strategies through entry points, both built-in ones and plug-ins."""

import logging
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

log = logging.getLogger(__name__)


@cache
def installed(group: str) -> dict[str, EntryPoint]:
    """The entry points of a group, by lower-case name."""
    return {entry.name.lower(): entry for entry in entry_points(group=group)}


@cache
def load(group: str, name: str) -> Any:
    """Import what an entry point names. None if it is missing or broken, so others stay usable."""
    entry = installed(group).get(name)
    try:
        return entry.load() if entry else None
    except Exception as error:
        log.warning("The plug-in %s in %s cannot be loaded: %r", name, group, error)
        return None
