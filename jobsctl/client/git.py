"""Checks out a git workdir on the client, so that it is uploaded and no node needs the token."""

import os
import re
import shlex
import subprocess
from pathlib import Path

from jobsctl.errors import InvalidInputError
from jobsctl.spec import GitWorkdir

# Git reads the token from the environment, so that it is in no argument and no file.
_TOKEN_HELPER = '!f() { echo username=x-access-token; echo "password=$GIT_TOKEN"; }; f'


def check_out(workdir: GitWorkdir, directory: Path, variables: dict[str, str]) -> None:
    """Clone the repository into the directory, at the workdir's ref.

    Credentials come from `variables`, which are the job's own, or else from the environment.
    """
    credentials = {k: v for k, v in variables.items() if k in ("GIT_TOKEN", "GIT_SSH_KEY_PATH")}
    environment = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_WORK_TREE")}
    environment |= credentials | {"GIT_TERMINAL_PROMPT": "0"}
    options = ["-c", "advice.detachedHead=false"]
    if environment.get("GIT_TOKEN") and (host := _web_host(workdir.url)):
        # For this host alone: a submodule may name any other.
        helper = f"credential.{host}.helper"
        options += ["-c", f"{helper}=", "-c", f"{helper}={_TOKEN_HELPER}"]
    if key := environment.get("GIT_SSH_KEY_PATH"):
        path = shlex.quote(os.path.expanduser(key))
        environment["GIT_SSH_COMMAND"] = f"ssh -i {path} -o IdentitiesOnly=yes -o BatchMode=yes"

    def git(*arguments: str) -> None:
        command = ["git", *options, *arguments]
        try:
            done = subprocess.run(command, env=environment, capture_output=True, errors="replace")
        except FileNotFoundError:
            raise InvalidInputError("A git workdir needs git to be installed.") from None
        if done.returncode:
            raise InvalidInputError(f"Cannot check out the workdir: {done.stderr.strip()}")

    inside = ("-C", str(directory))
    try:
        branch = ["--branch", workdir.ref] if workdir.ref else []
        git("clone", "-q", "--depth=1", *branch, "--", workdir.url, str(directory))
    except InvalidInputError:
        if not workdir.ref or not re.fullmatch("[0-9a-f]{4,64}", workdir.ref):
            raise
        git("clone", "-q", "--no-checkout", "--", workdir.url, str(directory))
        git(*inside, "checkout", "-q", "--detach", workdir.ref, "--")
    git(*inside, "submodule", "-q", "update", "--init", "--recursive")
    if _web_host(workdir.url):  # the URL may hold a password, and both of these repeat it
        git(*inside, "remote", "set-url", "origin", re.sub("//[^/]*@", "//", workdir.url))
        git(*inside, "reflog", "expire", "--expire=all", "--all")


def _web_host(url: str) -> str | None:
    match = re.match("(https?://)(?:[^/]*@)?([^/]+)", url)
    return match[1] + match[2] if match else None
