"""Installs the controller as a systemd service, for `jobsctl controller install`."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from jobsctl.accounts import account_digests
from jobsctl.cli import display
from jobsctl.client import daemon
from jobsctl.errors import InvalidInputError, JobsctlError
from jobsctl.home import Home
from jobsctl.server.tls import ListenConfig

_NAME = "jobsctl.service"
# The variables that the service inherits. They select an account or a cluster, and hold no secret.
_VARIABLES = """
    PATH PYTHONPATH KUBECONFIG JOBSCTL_SSH_POOLS JOBSCTL_NEBIUS_DIRECTORY
    AWS_PROFILE AWS_REGION AWS_DEFAULT_REGION AWS_ENDPOINT_URL
    AWS_CONFIG_FILE AWS_SHARED_CREDENTIALS_FILE GOOGLE_APPLICATION_CREDENTIALS GOOGLE_CLOUD_PROJECT
    CLOUDSDK_CONFIG CLOUDSDK_CORE_PROJECT CLOUDSDK_ACTIVE_CONFIG_NAME
    AZURE_CONFIG_DIR AZURE_SUBSCRIPTION_ID AZURE_TENANT_ID AZURE_CLIENT_ID
""".split()  # noqa: SIM905
_UNIT = """\
[Unit]
Description=jobsctl controller
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
ExecStart={command}
Environment={environment}
Restart=always
RestartSec=2
# Jobs on this machine outlive the controller.
KillMode=process

[Install]
WantedBy={target}
"""


def install_service(flags: dict[str, Any], only_print: bool) -> None:
    """Write, enable and start the unit. `flags` are the options for `controller run`."""
    home = Home()
    is_root = os.geteuid() == 0
    listen = ListenConfig.from_flags(home, **flags)
    unit = _unit(home, flags, "multi-user.target" if is_root else "default.target")
    if left_out := sorted(account_digests().keys() - _VARIABLES):
        display.warn(f"the service does not get {', '.join(left_out)}: unit files are public")
    if only_print:
        click.echo(unit, nl=False)
        return
    folder = Path("/etc/systemd/system" if is_root else "~/.config/systemd/user").expanduser()
    systemctl = ["systemctl"] if is_root else ["systemctl", "--user"]
    _run(*systemctl, "daemon-reload")  # fails without systemd, before anything is written
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _NAME).write_text(unit)
    _run(*systemctl, "enable", _NAME)
    daemon.stop(home)
    _run(*systemctl, "restart", _NAME)
    display.echo(f"Installed and started {folder / _NAME}.")
    if listen and listen.fingerprint:
        display.echo(f"Its certificate's fingerprint is {listen.fingerprint}.")
    if not is_root:
        display.warn("run `loginctl enable-linger` to keep it running while you are logged out")


def _unit(home: Home, flags: dict[str, Any], target: str) -> str:
    command = [sys.executable, "-P", "-m", "jobsctl", "controller", "run", *_arguments(flags)]
    variables = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    variables |= {"JOBSCTL_HOME": str(home.path), "HOME": str(Path.home())}
    return _UNIT.format(
        command=" ".join(_quote(word).replace("$", "$$") for word in command),
        environment=" ".join(_quote(f"{name}={value}") for name, value in variables.items()),
        target=target,
    )


def _arguments(flags: dict[str, Any]) -> Iterator[str]:
    for name, value in flags.items():
        if value:
            yield f"--{name.replace('_', '-')}"
            if value is not True:
                yield str(value.absolute() if isinstance(value, Path) else value)


def _quote(word: str) -> str:
    if not word.isprintable():
        raise InvalidInputError(f"A unit file cannot hold {word!r}.")
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def _run(*command: str) -> None:
    try:
        subprocess.run(command, check=True, capture_output=True, text=True)
    except FileNotFoundError:
        raise JobsctlError("This machine has no systemd.") from None
    except subprocess.CalledProcessError as error:
        raise JobsctlError(f"`{' '.join(command)}` failed: {error.stderr.strip()}") from None
