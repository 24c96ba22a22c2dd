"""Builds the script that a VM runs at its first boot, from the parts in `scripts/`."""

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
SUPERVISOR_SCRIPT = "life.sh"  # the name that supervisor.sh has on a VM
_CONNECT_TIMEOUT = 600  # a VM that the controller has not reached by then powers off

# Each tool, and a pattern for the words that need it. An unseen *.sh may use the common ones.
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
class BootScript:
    """Everything in a boot script but its SSH keys.

    It is stored with the launch, so that a retry after an upgrade sends the same script.
    """

    settings: dict[str, str]
    scripts: dict[str, str]  # by their names on the VM

    @classmethod
    def build(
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
            "REACH_SECONDS": round(min(_CONNECT_TIMEOUT, cloud.boot_timeout)),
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

    def render(self, controller_key: str, bootstrap_host_key: str) -> str:
        """Return the script to send as user data."""
        contents = {"settings": _assignments(self.settings), **self.scripts}
        first_boot = contents.pop("boot.sh")
        keys = {"CONTROLLER_KEY": controller_key, "INTRODUCTION_KEY": bootstrap_host_key}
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
    """List the tools to install for a task, judging by the words in its scripts."""
    scripts = [task.setup, task.run, *(hook.run for hook in task.config.hooks)]
    code = re.sub(r"(?m)(^|\s)#.*", "", "\n".join(filter(None, scripts)))
    tools = {tool for tool, words in _TOOLS.items() if re.search(rf"\b({words})(?!\w)", code)}
    if task.config.provision.install_conda:
        tools.add("conda")
    if "file_mounts.bucket" in task.settings():
        tools.add("rclone")
    return [tool for tool in (*_TOOLS, "rclone") if tool in tools]


def check_bootable(task: TaskSpec, candidate: Candidate) -> None:
    """Raise PermanentError if no boot script can be built for the task."""
    _run_options(task)
    if docker_image(candidate) and REGISTRY_LOGIN & task.envs.keys():
        raise PermanentError("move SKYPILOT_DOCKER_* from `envs` to `secrets`, which are encrypted")


def check_user_data_size(user_data: str, max_bytes: int) -> None:
    if len(user_data.encode()) > max_bytes:
        raise PermanentError(
            f"the boot script is over the cloud's {round(max_bytes / 1024)} KB; shorten"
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
    """Read the parts without their comments, as the size of user data is limited."""
    folder = files(__package__) / "scripts"
    parts = {name: name for name in ("boot.sh", "host.sh", "node.sh", "steps.sh")}
    parts[SUPERVISOR_SCRIPT] = "supervisor.sh"
    texts = {name: (folder / source).read_text() for name, source in parts.items()}
    return {name: re.sub(r"(?m)^ *(# .*)?\n", "", text) for name, text in texts.items()}
