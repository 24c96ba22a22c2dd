"""Splits the agent in two processes, so that the job's processes end whichever of them dies."""

from __future__ import annotations

import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from typing import NoReturn

from jobsctl.agent.process import processes, spawn
from jobsctl.agent.storage.mount_table import detach_under
from jobsctl.protocol import channels
from jobsctl.protocol.node_layout import MOUNTED, REAPED


def fork_agent() -> None:
    """Return in the agent. The parent stays behind as its keeper."""
    keeper_gone, keeper_alive = os.pipe()
    processes.adopt_orphans("jobsctl-keeper")
    shells = channels.listen(channels.EXEC_CHANNEL)
    agent = os.fork()
    if agent:
        threading.Thread(target=_open_shells, args=(shells,), daemon=True).start()
        signal.signal(signal.SIGTERM, lambda *_: processes.send([agent], signal.SIGTERM))
        leave(processes.wait_for(agent))
    os.close(keeper_alive)
    shells.close()
    processes.adopt_orphans("jobsctl-agent")
    threading.Thread(target=_follow_keeper, args=(keeper_gone,), daemon=True).start()


def leave(exit_code: int) -> NoReturn:
    is_swept = processes.kill_all()
    for name in os.listdir(MOUNTED) if os.path.isdir(MOUNTED) else ():
        with suppress(OSError):
            detach_under(os.readlink(f"{MOUNTED}/{name}/place"))
    if is_swept:
        with suppress(OSError):
            open(REAPED, "w").close()
    os._exit(exit_code)


def _open_shells(listener: socket.socket) -> None:
    while True:
        with suppress(OSError), listener.accept()[0] as connection:
            spawn.spawn(
                "process.exec_server", stdin=connection.fileno(), stdout=sys.stderr.fileno()
            )


def _follow_keeper(keeper_gone: int) -> None:
    os.read(keeper_gone, 1)
    # The main thread leaves, once it has made sure that the kill is not reported as an exit.
    os.kill(os.getpid(), signal.SIGHUP)
