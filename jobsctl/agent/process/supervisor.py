"""Splits the agent into itself and a supervisor, so that the job ends whichever of them dies."""

from __future__ import annotations

import os
import signal
import socket
import threading
from contextlib import suppress
from typing import NoReturn

from jobsctl.agent.files import list_directory
from jobsctl.agent.process import processes, spawn
from jobsctl.agent.storage.mount_table import detach_under
from jobsctl.protocol import channels
from jobsctl.protocol.node_layout import MOUNTED, REAPED

_STDERR = 2


def fork_agent() -> None:
    """Fork, and return in the agent. The parent stays as its supervisor."""
    supervisor_gone, supervisor_alive = os.pipe()
    processes.adopt_orphans("jobsctl-keeper")  # the name that users see in `ps`
    exec_listener = channels.listen(channels.EXEC_CHANNEL)
    agent = os.fork()
    if agent:
        threading.Thread(target=_serve_exec, args=(exec_listener,), daemon=True).start()
        signal.signal(signal.SIGTERM, lambda *_: processes.send([agent], signal.SIGTERM))
        leave(processes.wait_for(agent))
    os.close(supervisor_alive)
    exec_listener.close()
    processes.adopt_orphans("jobsctl-agent")
    threading.Thread(target=_watch_supervisor, args=(supervisor_gone,), daemon=True).start()


def leave(exit_code: int) -> NoReturn:
    """Kill the job's processes, unmount its buckets, and exit."""
    is_reaped = processes.kill_all()
    for name in list_directory(MOUNTED):
        with suppress(OSError):
            detach_under(os.readlink(f"{MOUNTED}/{name}/place"))
    if is_reaped:
        with suppress(OSError):
            open(REAPED, "w").close()
    os._exit(exit_code)


def _serve_exec(listener: socket.socket) -> None:
    while True:
        with suppress(OSError), listener.accept()[0] as connection:
            spawn.spawn("process.exec_server", stdin=connection.fileno(), stdout=_STDERR)


def _watch_supervisor(supervisor_gone: int) -> None:
    os.read(supervisor_gone, 1)
    # The main thread exits, once it has made sure that the kill is not reported as an exit.
    os.kill(os.getpid(), signal.SIGHUP)
