"""What a pool's worker runs. It forks a slot for each job, as starting Python would take longer.

It has one thread, and is never told a secret, so that a fork inherits nothing of other jobs.
"""

from __future__ import annotations

import json
import os
import signal
import socket
import time
from contextlib import suppress
from typing import Any, Callable, NoReturn

from jobsctl.agent import main as agent
from jobsctl.agent.options import Options
from jobsctl.agent.pool import overlay, slots
from jobsctl.agent.process import processes
from jobsctl.agent.workspace.cleanup import remove_node
from jobsctl.agent.workspace.paths import Workspace
from jobsctl.protocol import messages
from jobsctl.protocol.channels import Kind, frame, read_opening
from jobsctl.protocol.node_layout import PID, REAPED, SLOTS, is_alive

_LOOK_SECONDS = 0.1
_KEEPER_SECONDS = 30


def main(address: str, idle_seconds: str) -> None:
    processes.rename("jobsctl-slots")
    listener = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    listener.settimeout(_LOOK_SECONDS)
    stops: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: stops.append(number))
    for directory in slots.directories():
        remove_node(directory)
    server = _Server(address, float(idle_seconds), overlay.choose(os.path.expanduser("~")))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    # Told to stop, it serves on while its jobs save their work.
    while not stops or slots.any_alive():
        with suppress(socket.timeout), listener.accept()[0] as connection:
            if not os.fork():
                listener.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                server.answer(connection)


class _Server:
    def __init__(self, address: str, idle_seconds: float, enter: Callable[[], Workspace]) -> None:
        self._address = address
        self._idle_seconds = idle_seconds
        self._enter = enter
        self._pid = os.getpid()

    def answer(self, connection: socket.socket) -> NoReturn:
        try:
            with connection.makefile("rb") as incoming:
                asked = read_opening(incoming)
            directory = os.path.abspath(f"{SLOTS}/{asked.pop('slot')}")
            getattr(self, asked.pop("verb"))(connection, directory, **asked)
        except Exception as error:
            with suppress(OSError):
                connection.sendall(frame(Kind.ERRORS, str(error).encode()))
        os._exit(0)

    def start(
        self, connection: socket.socket, directory: str, fingerprint: str, gpus: list[int] | None
    ) -> None:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        options = Options(
            directory,
            fingerprint,
            self._address,
            idle_seconds=self._idle_seconds,
            gpus=",".join(visible if gpus is None else [visible[index] for index in gpus]),
            is_slot=True,
        )
        try:
            listener = agent.take_over_directory(options)
        except BlockingIOError:  # a repeated launch
            _reply(connection, None)
            return
        workspace = self._enter()
        os.environ["TMPDIR"] = overlay.make_temporary_directory()
        _reply(connection, None)
        connection.close()
        agent.live(listener, options, workspace)

    def look(self, connection: socket.socket, directory: str) -> None:
        is_up = is_alive(directory)
        if not is_up:
            self._make_sure_of_sweep(directory)
        _reply(connection, is_up)

    def kill(self, connection: socket.socket, directory: str) -> None:
        self._kill(directory)
        _reply(connection, None)

    def remove(self, connection: socket.socket, directory: str) -> None:
        """The next job does not wait for the disk."""
        self._kill(directory)
        _reply(connection, None)
        remove_node(directory)

    def remains(self, connection: socket.socket, directory: str, attempt: int, offset: int) -> None:
        for message in slots.remains(directory, attempt, offset):
            connection.sendall(frame(Kind.OUTPUT, messages.encode(message)))
        _reply(connection, None)

    def _kill(self, directory: str) -> None:
        """The agent dies first, so that it cannot report the job's death as an exit."""
        deadline, is_killed = time.monotonic() + _KEEPER_SECONDS, False
        while is_alive(directory):
            if time.monotonic() > deadline:
                raise TimeoutError("its processes are still ending")
            if not is_killed:
                with suppress(FileNotFoundError, ValueError), open(f"{directory}/{PID}") as file:
                    processes.send([int(file.read())], signal.SIGKILL)
                    is_killed = True
            time.sleep(0.001)
        self._make_sure_of_sweep(directory)

    def _make_sure_of_sweep(self, directory: str) -> None:
        """If an agent and its keeper were both killed, only the worker's end ends their job."""
        if os.path.exists(f"{directory}/{PID}") and not os.path.exists(f"{directory}/{REAPED}"):
            print("jobsctl: a job's processes have got loose, so this worker ends", flush=True)
            processes.send([self._pid], signal.SIGKILL)
            raise OSError("its processes have got loose, and its worker is being replaced")


def _reply(connection: socket.socket, answer: Any) -> None:
    connection.sendall(frame(Kind.EXIT, json.dumps(answer).encode()))
