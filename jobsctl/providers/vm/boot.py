"""Writes a machine's boot script. The scripts that it is made of are in `scripts/`."""

import re
import shlex
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Self

from jobsctl.providers.errors import PermanentError
from jobsctl.providers.vm.config import VmCloudConfig
from jobsctl.providers.vm.images import docker_image
from jobsctl.spec import Candidate, TaskSpec
from jobsctl.spec.job.variables import REGISTRY_LOGIN

DIRECTORY = "/var/lib/jobsctl"
REGISTRY_DIRECTORY = "/run/jobsctl-registry"
LOGIN = "jobsctl"  # the controller's account; the job runs as another
# A machine that the controller has not reached by then ends itself.
REACH_SECONDS = 600

# Each tool, and the words that call for it. A script that runs another hides what that one uses.
_TOOLS = {
    "sudo": r"sudo|\w+\.sh",
    "git": r"git|\w+\.sh",
    "pip": r"pip3?|python|\w+\.sh",
    "conda": "conda|mamba",
    "uv": "uvx?",
    "ssh": "ssh|scp|rsync|mpirun|mpiexec|pdsh|deepspeed",
    "gcc": r"gcc|g\+\+",
    **{tool: tool for tool in ("curl", "wget", "rsync", "unzip", "make", "docker")},
}


@dataclass(frozen=True)
class Boot:
    """All that the script depends on, but for its keys."""

    settings: dict[str, str]
    scripts: dict[str, str]  # kept with the launch, so that an upgrade cannot change a repeat

    @classmethod
    def plan(
        cls,
        task: TaskSpec,
        candidate: Candidate,
        cloud: VmCloudConfig,
        *,
        has_gpus: bool,
        keeps_disk: bool,
    ) -> Self:
        settings = {
            "LOGIN": LOGIN,
            "JOB_USER": cloud.ssh_user,
            "REACH_SECONDS": round(min(REACH_SECONDS, cloud.boot_timeout)),
            "BOOT_SECONDS": round(cloud.boot_timeout),
            "KEEPS_DISK": keeps_disk,
            "HAS_GPUS": has_gpus,
            "DISABLE_ECC": has_gpus and task.config.nvidia_gpus.disable_ecc,
            "TOOLS": " ".join(tools_for(task)),
            "COMMANDS": "\n".join(map(_command, cloud.post_provision_runcmd)),
            "IMAGE": docker_image(candidate),
            "RUN_OPTIONS": shlex.join(_run_options(task)),
            "REGISTRY_DIRECTORY": REGISTRY_DIRECTORY,
        }
        return cls({name: str(value or "") for name, value in settings.items()}, _scripts())

    def script(self, controller_key: str, introduction_key: str) -> str:
        contents = {"settings": _assignments(self.settings), **self.scripts}
        first_boot = contents.pop("boot.sh")
        keys = {"CONTROLLER_KEY": controller_key, "INTRODUCTION_KEY": introduction_key}
        return "\n".join(
            [
                "#!/bin/bash",
                f"umask 022; mkdir -p {DIRECTORY}; cd {DIRECTORY}",
                # Some clouds run this at every boot, in place of cloud-init's own per-boot scripts.
                "[ -e settings ] && exec /var/lib/cloud/scripts/per-boot/jobsctl",
                *(f"printf %s {shlex.quote(text)} >{name}" for name, text in contents.items()),
                ". ./settings",
                _assignments(keys) + first_boot,
            ]
        )


def tools_for(task: TaskSpec) -> list[str]:
    scripts = [task.setup, task.run, *(hook.run for hook in task.config.hooks)]
    code = re.sub(r"(?m)(^|\s)#.*", "", "\n".join(filter(None, scripts)))
    tools = {tool for tool, words in _TOOLS.items() if re.search(rf"\b({words})(?!\w)", code)}
    if task.config.provision.install_conda:
        tools.add("conda")
    if "file_mounts.bucket" in task.settings():
        tools.add("rclone")
    return [tool for tool in (*_TOOLS, "rclone") if tool in tools]


def check_bootable(task: TaskSpec, candidate: Candidate) -> None:
    _run_options(task)
    if docker_image(candidate) and REGISTRY_LOGIN & task.envs.keys():
        raise PermanentError("move SKYPILOT_DOCKER_* from `envs` to `secrets`, which are encrypted")


def check_fits(user_data: str, most_bytes: int) -> None:
    if len(user_data.encode()) > most_bytes:
        raise PermanentError(
            f"the boot script is over the cloud's {round(most_bytes / 1024)} KB; shorten"
            " `post_provision_runcmd` or `docker.run_options`"
        )


def _run_options(task: TaskSpec) -> list[str]:
    try:
        return [word for text in task.config.docker.run_options for word in shlex.split(text)]
    except ValueError as error:
        raise PermanentError(f"cannot read `docker.run_options`: {error}") from None


def _command(command: object) -> str:
    return shlex.join(map(str, command)) if isinstance(command, list | tuple) else str(command)


def _assignments(values: dict[str, str]) -> str:
    return "".join(f"{name}={shlex.quote(value)}\n" for name, value in values.items())


@cache
def _scripts() -> dict[str, str]:
    """Without their comments: user data has little room."""
    folder = files(__package__) / "scripts"
    return {
        file.name: re.sub(r"(?m)^ *(# .*)?\n", "", file.read_text())
        for file in sorted(folder.iterdir(), key=lambda file: file.name)
    }
