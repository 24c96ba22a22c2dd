"""Gives a node its own version of absolute paths, without a change to the machine's files.

The node gets a new root. Directories on the way to a private path are rebuilt there, with all
their other entries bound to the machine's; the path itself is a link into the node's directory.
"""

from __future__ import annotations

import ctypes
import os
import shutil
from contextlib import suppress

from jobsctl.protocol.node_layout import PRIVATE_MOUNTS

_NEW_MOUNT_NAMESPACE = 0x00020000
_NEW_USER_NAMESPACE = 0x10000000
_DETACH = 2
_BIND, _MOVE, _RECURSIVE, _UNBINDABLE, _PRIVATE = 1 << 12, 1 << 13, 1 << 14, 1 << 17, 1 << 18


def make_private(paths: list[str]) -> None:
    """Call before any thread is started, from the agent's directory."""
    directory = os.getcwd()
    links = {}
    for path in map(os.path.normpath, paths):
        parent, name = os.path.split(path)
        links[os.path.join(os.path.realpath(parent), name)] = f"{directory}/{PRIVATE_MOUNTS}{path}"

    unshare()
    root = os.path.join(directory, "root")
    os.makedirs(root, exist_ok=True)
    _mount(root, root, _BIND)
    _mount(None, root, _UNBINDABLE)  # or binding its own ancestor would copy it into itself
    _rebuild("/", root, links)
    os.chdir(root)
    _mount(".", "/", _MOVE)
    os.chroot(".")
    os.chdir(directory)


def unshare() -> None:
    user, group = os.getuid(), os.getgid()
    try:
        _call("unshare", _NEW_MOUNT_NAMESPACE)
    except PermissionError:
        _call("unshare", _NEW_MOUNT_NAMESPACE | _NEW_USER_NAMESPACE)
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    _mount(None, "/", _RECURSIVE | _PRIVATE)


def bind(source: str, target: str) -> None:
    _mount(source, target, _BIND | _RECURSIVE)


def overlay(place: str, upper: str, work: str) -> None:
    """From now on, changes under `place` go to `upper`. They are never synced to the disk."""
    lower = os.open(place, os.O_PATH)  # a name without the commas that a path may have
    layers = f"lowerdir=/proc/self/fd/{lower},upperdir={upper},workdir={work},userxattr,volatile"
    try:
        _call("mount", b"overlay", os.fsencode(place), b"overlay", 0, layers.encode())
    finally:
        os.close(lower)


def detach(place: str) -> None:
    _call("umount2", os.fsencode(place), _DETACH)


def _rebuild(directory: str, root: str, links: dict[str, str]) -> None:
    prefix = directory.rstrip("/") + "/"
    on_the_way = {p[len(prefix) :].split("/")[0] for p in links if p.startswith(prefix)}
    existing = os.listdir(directory) if os.path.isdir(directory) else []
    for name in on_the_way.union(existing):
        path = prefix + name
        if path in links:
            os.symlink(links[path], root + path)
        elif name in on_the_way:
            os.mkdir(root + path)
            _rebuild(path, root, links)
        else:
            with suppress(FileNotFoundError):  # others are at work in /tmp
                _expose(path, root + path)
    if existing:
        shutil.copymode(directory, root + directory)


def _expose(path: str, copy: str) -> None:
    if os.path.islink(path):
        os.symlink(os.readlink(path), copy)
        return
    if os.path.isdir(path):
        os.mkdir(copy)
    else:
        open(copy, "w").close()
    bind(path, copy)


def _mount(source: str | None, target: str, flags: int) -> None:
    _call("mount", source and os.fsencode(source), os.fsencode(target), None, flags, None)


def _call(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        code = ctypes.get_errno()
        raise OSError(code, f"{function}: {os.strerror(code)}")
