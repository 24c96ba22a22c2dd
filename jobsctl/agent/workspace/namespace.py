"""Mount namespaces, which give a node or its scripts their own version of an absolute path."""

from __future__ import annotations

import ctypes
import json
import os
import shutil
from contextlib import suppress
from typing import NoReturn

from jobsctl.agent.files import atomic_write, list_directory
from jobsctl.agent.process import processes, spawn
from jobsctl.protocol.node_layout import PRIVATE_MOUNTS

_NEW_MOUNT_NAMESPACE = 0x00020000
_NEW_USER_NAMESPACE = 0x10000000
_SCRIPT_BINDS = "private-view.json"  # a file, as the supervisor starts shells too
_DETACH = 2
_BIND = 1 << 12
_MOVE = 1 << 13
_RECURSIVE = 1 << 14
_UNBINDABLE = 1 << 17
_PRIVATE = 1 << 18


def make_private(paths: list[str]) -> None:
    """Give the node a new root, in which these paths are links into its own directory.

    The directories on the way are rebuilt, with all their other entries bound to the machine's.
    Call it from the agent's directory, before any thread is started.
    """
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


def add_script_bind(source: str, target: str) -> bool:
    """From now on, scripts alone see `source` at `target`. False if the system forbids it."""
    import subprocess  # only here, to save memory on most nodes

    binds = json.dumps({**_script_binds(), target: os.path.abspath(source)})
    probe = spawn.command("workspace.namespace", binds, "/bin/sh", "-c", "echo works")
    # Judged by its output, as another thread may reap it.
    if subprocess.run(probe, capture_output=True).stdout != b"works\n":
        return False
    atomic_write(_SCRIPT_BINDS, [binds.encode()])
    return True


def with_script_binds(command: list[str]) -> list[str]:
    """Wrap a command so that it runs with the binds of `add_script_bind`."""
    binds = _script_binds()
    return spawn.command("workspace.namespace", json.dumps(binds), *command) if binds else command


def main(binds: str, *command: str) -> NoReturn:
    """Run a command in a mount namespace with these binds, which are JSON."""
    unshare()
    for target, source in json.loads(binds).items():
        bind(source, target)
    processes.exec_command(command, os.environb)


def _script_binds() -> dict[str, str]:
    with suppress(FileNotFoundError), open(_SCRIPT_BINDS) as file:
        return dict(json.load(file))
    return {}


def unshare() -> None:
    """Enter a new mount namespace, and a user namespace if that is needed for it."""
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


def overlay(target: str, upper: str, work: str) -> None:
    """From now on, changes under `place` go to `upper`. They are never synced to the disk."""
    lower = os.open(target, os.O_PATH)  # a name without the commas that a path may have
    layers = f"lowerdir=/proc/self/fd/{lower},upperdir={upper},workdir={work},userxattr,volatile"
    try:
        _call("mount", b"overlay", os.fsencode(target), b"overlay", 0, layers.encode())
    finally:
        os.close(lower)


def detach(target: str) -> None:
    _call("umount2", os.fsencode(target), _DETACH)


def _rebuild(directory: str, root: str, links: dict[str, str]) -> None:
    prefix = directory.rstrip("/") + "/"
    on_the_way = {p[len(prefix) :].split("/")[0] for p in links if p.startswith(prefix)}
    existing = list_directory(directory)
    for name in on_the_way.union(existing):
        path = prefix + name
        if path in links:
            os.symlink(links[path], root + path)
        elif name in on_the_way:
            os.mkdir(root + path)
            _rebuild(path, root, links)
        else:
            with suppress(FileNotFoundError):  # entries of /tmp come and go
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
