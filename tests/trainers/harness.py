"""Real training frameworks as jobs on `local`, for the tests and the benchmark."""

import asyncio
import json
import os
import random
import socket
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from jobsctl import JobSpec
from tests.harness import REPOSITORY, until
from tests.storage import servers

HERE = Path(__file__).parent
TOOLS = servers.TOOLS.parent
VENV, CONDA, MODELS = TOOLS / "trainers", TOOLS / "conda", TOOLS / "huggingface"
CONDA_ENVIRONMENT = CONDA / "envs" / "train"
NOT_INSTALLED = "The trainers are not installed: run .ci/install-trainers"
NOTICE_SECONDS = 30

TORCHRUN = (
    "torchrun --nnodes $SKYPILOT_NUM_NODES --node-rank $SKYPILOT_NODE_RANK"
    " --master-addr 127.0.0.1 --master-port $((PORT + JOBSCTL_ATTEMPT))"
)
_PORTS = 40  # a job takes one for each attempt
_free_ports = random.sample(range(20_000, 29_000, _PORTS), 200)


@dataclass(frozen=True)
class Workload:
    run: str
    nodes: int = 1
    writers: int = 1  # the ranks that write part of each checkpoint


WORKLOADS = {
    "trainer": Workload("python with_trainer.py 2>&1 | tee -a $JOBSCTL_CHECKPOINT_DIR/train.log"),
    "trainer-two-nodes": Workload(f"{TORCHRUN} with_trainer.py", nodes=2, writers=2),
    "lightning": Workload("python with_lightning.py"),
    "dcp": Workload(f"{TORCHRUN} with_dcp.py", nodes=2, writers=2),
    "ray": Workload(
        "source ~/cluster.sh\n[ $SKYPILOT_NODE_RANK != 0 ] || python with_ray.py", nodes=2
    ),
}


def is_installed():
    marks = VENV / "requirements.txt", CONDA_ENVIRONMENT / "bin" / "python", MODELS / "fetched"
    return all(mark.exists() for mark in marks)


def variables():
    """What one job needs to find the frameworks, and to stay on loopback."""
    port = _first_of_free_ports()
    return {
        "PATH": os.pathsep.join([str(HERE / "bin"), str(VENV / "bin"), os.defpath]),
        "PORT": str(port),
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "GLOO_SOCKET_IFNAME": "lo",
        "RES_OPTIONS": "attempts:0",  # torch would ask the name server about loopback
        "HF_HOME": str(MODELS),
        "HF_HUB_OFFLINE": "1",
        "PIP_NO_INDEX": "1",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # see bin/ray
        "RAY_TMPDIR": f"{_short_directory().name}/{port}",
    }


@cache
def _short_directory():
    """A directory for Ray's sockets, whose paths must be short. It goes when this process ends."""
    return tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)


def _first_of_free_ports():
    while True:
        _free_ports.append(first := _free_ports.pop(0))
        with suppress(OSError), ExitStack() as held:
            for port in range(first, first + _PORTS):
                held.enter_context(socket.create_server(("127.0.0.1", port)))
            return first


class EndedEarlyError(Exception):
    """A job ended while something was still expected of it."""


async def while_running(job, condition, seconds=120):
    """Like `until`, but it gives up with the job's last lines once the job has ended."""

    async def holds():
        info = await job.info()
        if value := await condition():
            return value
        if info.ended_at:
            lines = [line async for line in job.logs(follow=False, tail=40)]
            raise EndedEarlyError("\n".join([f"{info.status}: {info.reason}", *lines]))
        await asyncio.sleep(0.05)
        return None

    return await until(holds, seconds)


@dataclass(frozen=True)
class Write:
    """One checkpoint, as the workload saw it."""

    attempt: int
    step: int
    began: float
    pause: float
    complete: float | None


class Training:
    """A job that runs one of `WORKLOADS`, and the record that it keeps."""

    def __init__(self, installation, job, workload, directory):
        self.installation = installation
        self.job = job
        self.workload = workload
        self._directory = directory

    @classmethod
    async def submit(cls, installation, name, seed=0, **envs):
        workload = WORKLOADS[name]
        directory = Path(tempfile.mkdtemp(dir=installation.path))
        (directory / "entries").touch()
        spec = JobSpec(
            name=name,
            run=f"set -o pipefail\n{workload.run}",
            num_nodes=workload.nodes,
            workdir=str(HERE / "workloads"),
            file_mounts={"~/cluster.sh": str(REPOSITORY / "examples" / "ray" / "cluster.sh")},
            resources={"infra": "local"},
            envs={**variables(), "RECORD": str(directory), "SEED": str(seed), **envs},
            secrets={"RAY_AUTH_TOKEN": os.urandom(32).hex()},
        )
        return cls(installation, await installation.client.submit(spec), workload, directory)

    def entries(self, what):
        *lines, _unfinished = (self._directory / "entries").read_text().split("\n")
        return [entry for entry in map(json.loads, lines) if entry["what"] == what]

    def resumed(self, attempt):
        """Each rank's entry on what the attempt started from, once all have made one."""
        entries = [entry for entry in self.entries("resumed") if entry["attempt"] == attempt]
        return entries if len(entries) == self.workload.writers else []

    def writes(self):
        """Every checkpoint that was begun, in order. A step may be written more than once."""
        by_rank = {}
        for entry in self.entries("began") + self.entries("complete"):
            key = entry["attempt"], entry["step"], entry["what"], entry["rank"]
            by_rank.setdefault(key, []).append(entry)
        writes = []
        for (attempt, step, what, rank), beginnings in by_rank.items():
            if (what, rank) != ("began", 0):
                continue
            ends = [
                by_rank.get((attempt, step, "complete", writer), [])
                for writer in range(self.workload.writers)
            ]
            for turn, began in enumerate(beginnings):
                is_complete = all(turn < len(each) for each in ends)
                complete = max(each[turn]["at"] for each in ends) if is_complete else None
                writes.append(Write(attempt, step, began["at"], began["pause"], complete))
        return sorted(writes, key=lambda write: write.began)

    async def until(self, condition):
        async def holds():
            return condition()

        return await while_running(self.job, holds)

    async def until_stored(self, step):
        (write, *_) = await self.until(
            lambda: [write for write in self.writes() if write.step == step and write.complete]
        )

        async def is_stored():
            return any(
                each.at >= write.began + write.pause for each in await self.job.checkpoints()
            )

        await while_running(self.job, is_stored, seconds=30)

    def finish_after(self, attempt):
        """Have the attempts after this one train for two steps only."""
        (self._directory / "last-preempted").write_text(str(attempt))
