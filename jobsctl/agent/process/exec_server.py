"""Serves one `jobsctl exec`. The keeper starts it, so that the agent never takes it for the job."""

from __future__ import annotations

import fcntl
import json
import os
import select
import signal
import socket
import struct
import termios
import threading
import time
from contextlib import suppress
from io import BufferedIOBase
from typing import Callable, NoReturn

from jobsctl.agent.process import processes, shell
from jobsctl.protocol.channels import CHUNK, Kind, frame, read_frame, read_opening

_HEARTBEAT_SECONDS = 5
_LOOK_SECONDS = 0.1
# The command travels in the environment, as it may hold a secret.
_SCRIPT = 'eval "unset JOBSCTL_COMMAND; $JOBSCTL_COMMAND"'


def main() -> None:
    connection = socket.socket(fileno=os.dup(0))
    incoming = connection.makefile("rb")
    asked = read_opening(incoming)
    os.environ.update(asked["environment"])
    command, size = asked["command"], (asked["terminal"] or [])[:2]
    if size:
        os.environ["TERM"] = asked["terminal"][2]
    script = None if size and not command else _SCRIPT
    if script:
        os.environ["JOBSCTL_COMMAND"] = command or "exec bash"

    pid, inlet, outlets = _fork_on_terminal(size) if size else _fork_on_pipes()
    if not pid:
        _become(script, asked["variables"])
    feeder = threading.Thread(target=_feed, args=(incoming, inlet, bool(size)), daemon=True)
    feeder.start()
    try:
        exit_code = _drain(connection, outlets, pid, feeder.is_alive)
        connection.sendall(frame(Kind.EXIT, b"%d" % exit_code))
    except OSError:
        processes.signal_all(signal.SIGHUP)
    # Closing with unread input would reset the connection, and could lose the exit code.
    feeder.join(_HEARTBEAT_SECONDS)
    os._exit(0)


def _fork_on_terminal(size: list[int]) -> tuple[int, int, dict[int, Kind]]:
    pid, terminal = os.forkpty()
    if not pid:
        _resize(0, size)
    return pid, terminal, {terminal: Kind.OUTPUT}


def _fork_on_pipes() -> tuple[int, int, dict[int, Kind]]:
    (stdin, inlet), (output, stdout), (errors, stderr) = os.pipe(), os.pipe(), os.pipe()
    pid = os.fork()
    if not pid:
        os.setsid()
    for number, end in enumerate((stdin, stdout, stderr)):
        if not pid:
            os.dup2(end, number)
        os.close(end)
    return pid, inlet, {output: Kind.OUTPUT, errors: Kind.ERRORS}


def _become(script: str | None, variables: dict[str, str]) -> NoReturn:
    command, environment = shell.invocation("exec", "", script, variables)
    processes.become(command, environment)


def _feed(incoming: BufferedIOBase, inlet: int, is_terminal: bool) -> None:
    with suppress(OSError, EOFError):
        while True:
            kind, payload = read_frame(incoming)
            with suppress(OSError):  # the command need not read its input
                if kind == Kind.RESIZE:
                    _resize(inlet, json.loads(payload))
                elif not payload and not is_terminal:
                    os.close(inlet)
                while kind == Kind.INPUT and payload:
                    payload = payload[os.write(inlet, payload) :]


def _drain(
    connection: socket.socket, outlets: dict[int, Kind], pid: int, is_heard: Callable[[], bool]
) -> int:
    """Send the command's output until it has ended, though what it left running may go on."""
    exit_code, spoke_at = None, time.monotonic()
    while is_heard():
        patience = 0 if exit_code is not None else _LOOK_SECONDS if outlets else 0.005
        ready = select.select(list(outlets), [], [], patience)[0]
        if exit_code is not None and not ready:
            return exit_code
        for outlet in ready:
            data = b""
            with suppress(OSError):  # how a terminal says that nobody has it open
                data = os.read(outlet, CHUNK)
            connection.sendall(frame(outlets[outlet] if data else outlets.pop(outlet), data))
        if time.monotonic() - spoke_at > _HEARTBEAT_SECONDS:
            spoke_at = time.monotonic()
            connection.sendall(frame(Kind.OUTPUT, b""))
        if exit_code is None and (ended := os.waitpid(pid, os.WNOHANG))[0]:
            exit_code = processes.exit_code(ended[1])
    raise ConnectionError


def _resize(terminal: int, size: list[int]) -> None:
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", *size, 0, 0))
