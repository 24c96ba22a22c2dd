"""Removes a node's files, with those that it keeps outside its own directory."""

from __future__ import annotations

import fcntl
import os
from contextlib import contextmanager, suppress
from typing import Iterator

from jobsctl.agent.workspace.paths import empty
from jobsctl.protocol.node_layout import JOB_DIRECTORY, SLOTS, TEMPORARY_DIRECTORY

OWNER = ".node"  # in a job directory: a link to the directory of the node that has it


def remove_node(directory: str) -> None:
    """For a node whose processes are gone."""
    slots = f"{directory}/{SLOTS}"
    for name in os.listdir(slots) if os.path.isdir(slots) else ():
        remove_node(f"{slots}/{name}")
    if os.path.islink(f"{directory}/{TEMPORARY_DIRECTORY}"):
        remove_tree(os.readlink(f"{directory}/{TEMPORARY_DIRECTORY}"))
    with suppress(FileNotFoundError):
        _give_back(os.readlink(f"{directory}/{JOB_DIRECTORY}"), directory)
    remove_tree(directory)


def remove_job_directory(path: str) -> None:
    with suppress(OSError):  # it is a link only where the checkpoints are on another disk
        place = os.readlink(f"{path}/checkpoint")
        if os.path.basename(place) == f".checkpoint-{os.path.basename(path)}":
            remove_tree(place)
    remove_tree(path)


def remove_tree(path: str) -> None:
    """A link is removed, not followed."""
    with suppress(FileNotFoundError):
        empty(path)
        os.rmdir(path)


@contextmanager
def locked(directory: str, *, wait: bool = True) -> Iterator[None]:
    """Hold a directory's lock. Without `wait`, raise BlockingIOError if another process has it."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _give_back(path: str, node: str) -> None:
    """Unless the next node has taken it over."""
    with locked(os.path.dirname(path)):
        if os.path.realpath(f"{path}/{OWNER}") == os.path.realpath(node):
            remove_job_directory(path)
