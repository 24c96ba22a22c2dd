"""Counts what goes wrong for real jobs while processes are killed and connections are cut."""

import argparse
import asyncio
import random
import socket
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from jobsctl import JobSpec, Status
from jobsctl.controller.secret_box import SecretBox
from jobsctl.home import socket_address
from jobsctl.protocol import messages
from jobsctl.providers.common.host_processes import MARKER
from tests.harness import open_installation

LINES = 40
# The lock shows an overlap. The marker is the job's own record of having finished.
SCRIPT = f"""\
exec 9>>"$SCRATCH/lock-$SKYPILOT_MANAGED_JOB_ID"
flock -n 9 || echo $SKYPILOT_MANAGED_JOB_ID >>"$SCRATCH/overlaps"
for line in {{1..{LINES}}}; do echo $line; ((line % 10)) || sleep 0.2; done
echo $SKYPILOT_MANAGED_JOB_ID >>"$SCRATCH/finished"
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--kills", type=int, default=200, help="of the controller, at least")
    parser.add_argument("--seed", type=int, default=0)


async def measure(arguments: argparse.Namespace) -> dict:
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        async with open_installation(Path(scratch)) as installation:
            injector = FaultInjector(installation, random.Random(arguments.seed))
            jobs = []
            # A batch or two is always under way, so that every kill finds jobs in every state.
            for _ in range(arguments.kills):
                jobs += await _submit(installation, -(-arguments.jobs // arguments.kills))
                await injector.strike(backlog=jobs[: -3 * arguments.jobs // arguments.kills])
            faults = await _audit(installation, jobs, injector.victims)
            usage = [await _usage_after_calm(installation, arguments.jobs // 10) for _ in range(3)]
        faults["processes left"] = sum(map(_belongs_to_a_node_in(scratch), psutil.process_iter()))
    return {
        "jobs": len(jobs),
        "done to them": dict(injector.done),
        "faults": faults,
        "controller after each further tenth as many jobs": {
            "MiB": [memory for memory, _ in usage],
            "open files": [files for _, files in usage],
        },
        "seconds": time.monotonic() - began,
    }


class FaultInjector:
    def __init__(self, installation, chance: random.Random) -> None:
        self.done = Counter()
        self.victims = set()  # the jobs whose agent was killed
        self._installation = installation
        self._chance = chance

    async def strike(self, backlog: list) -> None:
        await self._installation.client.several(job.id for job in backlog[-50:]).wait()
        for harm in (self._cut_link, self._kill_agent):
            await asyncio.sleep(self._chance.uniform(0, 0.2))
            if nodes := sorted((self._installation.home.path / "nodes").glob("*/agent.pid")):
                with suppress(OSError, ValueError, psutil.Error):  # it may have just ended
                    harm(self._chance.choice(nodes).parent)
        await asyncio.sleep(self._chance.uniform(0, 0.1))
        await self._installation.kill_controller()
        self.done["controller kills"] += 1

    def _kill_agent(self, node: Path) -> None:
        agent = psutil.Process(int((node / "agent.pid").read_text()))
        if agent.environ().get(MARKER) == node.name:
            self.victims.add(int(node.name.split("-")[2]))
            agent.kill()
            self.done["agent kills"] += 1

    def _cut_link(self, node: Path) -> None:
        """An agent drops its connection for a newer one, which then hangs up."""
        token = (
            SecretBox(self._installation.home.key)
            .derive(f"agent of {node.name.rpartition('-')[0]}")
            .hex()
        )
        with (
            socket.socket(socket.AF_UNIX) as connection,
            socket_address(node / "agent.sock") as address,
        ):
            connection.settimeout(5)
            connection.connect(address)
            connection.sendall(messages.encode(messages.Hello(messages.VERSION, token)))
            self.done["connections cut"] += bool(connection.recv(1024))


async def _submit(installation, count: int) -> list:
    spec = JobSpec(run=SCRIPT, envs={"SCRATCH": str(installation.path)})
    return list(await installation.client.submit_many(spec, num_jobs=count))


async def _audit(installation, jobs: list, victims: set[int]) -> dict[str, int]:
    results = await installation.client.several(job.id for job in jobs).wait()
    finished = Counter(installation.pids("finished"))
    bad_logs = 0
    for job in jobs:
        by_attempt = {}
        for line in await installation.lines(job):
            by_attempt.setdefault(line.attempt, []).append(line)
        whole = [str(number) for number in range(1, LINES + 1)]
        *earlier, last = by_attempt.values() or [[]]
        bad_logs += last != whole or any(lines != whole[: len(lines)] for lines in earlier)
    unharmed = [result for result in results if result.id not in victims]
    return {
        "jobs lost or failed": sum(
            r.status is not Status.SUCCEEDED or not finished[r.id] for r in results
        ),
        "run twice at once": len(installation.pids("overlaps")),
        "run again without cause": sum(r.recoveries > 0 or finished[r.id] > 1 for r in unharmed),
        "logs with a line lost or repeated": bad_logs,
    }


async def _usage_after_calm(installation, count: int) -> tuple[int, int]:
    for _ in range(max(1, count // 20)):
        for job in await _submit(installation, min(20, count)):
            await installation.finalized(job)
    controller = await installation.controller()
    return controller.memory_info().rss >> 20, controller.num_fds()


def _belongs_to_a_node_in(directory: str):
    def belongs(process: psutil.Process) -> bool:
        with suppress(psutil.Error):
            return MARKER in process.environ() and process.cwd().startswith(directory)
        return False

    return belongs
