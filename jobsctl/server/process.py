"""The controller as a process: serves until it is told to stop."""

import asyncio
import gc
import logging
import os
import resource
import signal
from contextlib import aclosing, suppress

from jobsctl.controller.app import open_controller
from jobsctl.home import Home
from jobsctl.server.app import make_app
from jobsctl.server.idle_shutdown import Idleness
from jobsctl.server.listeners import Listeners
from jobsctl.server.log_setup import start_logging
from jobsctl.server.tls import Listener

log = logging.getLogger(__name__)


def run(home: Home, listener: Listener | None = None, idle_seconds: float | None = None) -> bool:
    """The caller holds the home's lock. Returns whether it stopped for being idle."""
    start_logging()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS names a limit that it does not grant
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    gc.freeze()  # what the imports made stays for good, and need not be scanned again
    gc.set_threshold(20_000, 20, 1000)  # with thousands of jobs, full collections are slow
    return asyncio.run(_serve(home, listener, idle_seconds))


async def _serve(home: Home, listener: Listener | None, idle_seconds: float | None) -> bool:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with open_controller(home) as controller, aclosing(Listeners(home, listener)) as sites:
        idleness = Idleness(controller.components)
        await sites.open(make_app(controller, sites, idleness))
        endings = [stop.wait(), _die_with(home)]
        if idle_seconds:
            endings.append(idleness.wait(idle_seconds))
        await asyncio.wait(map(asyncio.create_task, endings), return_when=asyncio.FIRST_COMPLETED)
    log.info("Stopped. Jobs go on." if stop.is_set() else "Stopped, as there is nothing to do.")
    return not stop.is_set()


async def _die_with(home: Home) -> None:
    """Once the home is removed, any tidying up could only harm the next one made in its place."""
    with home.lock.open() as ours, suppress(FileNotFoundError):
        while os.path.samestat(os.fstat(ours.fileno()), home.lock.stat()):
            await asyncio.sleep(1)
    os._exit(1)
