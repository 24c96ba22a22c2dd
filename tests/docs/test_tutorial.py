"""Runs the commands of the tutorial, and compares the key lines of their output with the page."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.harness import COMMAND, REPOSITORY
from tests.providers.kubernetes.fixtures import cluster, cluster_installation  # noqa: F401

PAGE = (REPOSITORY / "docs" / "tutorial.md").read_text()
LOCAL_PART, CLUSTER_PART = re.split(r"^## .* on Kubernetes$", PAGE, flags=re.MULTILINE)

# The lines that do not depend on timing. Every command shows at least one.
KEY_LINE = re.compile(
    r"jobsctl, version|Submitted job|hello from|--- attempt|starting at|result:|Rank \d"
    r"|Job \d.* SUCCEEDED$|Recoveries:|Restarts:|kubernetes: enabled|pod \""
    r"|(ID|NAME|ATTEMPT|CHECKPOINT)  |\d +(local|kubernetes)/"
)
# What differs from one run or cluster to the next, as (pattern, replacement).
MASKS = [
    (r"\s+", " "),
    (r"starting at step [1-9]\d*", "starting at a later step"),
    (r"result: .*", "result"),
    (r'pod "\S+" deleted.*', "pod deleted"),
    (r"kubernetes/\S+", "kubernetes/CONTEXT"),
    (r"\d{4}-\d\d-\d\d [\d:]+( (-|\d\w+))+", "TIMES AND COST"),
]


def commands(text):
    """Yield each command of the `console` blocks, with the output shown for it."""
    for block in re.findall(r"```console\n(.*?)```", text, re.DOTALL):
        yield from re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE)


def key_lines(output):
    lines = [line for line in output.splitlines() if KEY_LINE.match(line)]
    for pattern, replacement in MASKS:
        lines = [re.sub(pattern, replacement, line) for line in lines]
    return lines


def follow(text, installation):
    """Run a part of the tutorial in a copy of the files that it uses, and return all output."""
    shutil.copytree(REPOSITORY / "examples" / "train", installation.path / "examples" / "train")
    shutil.copy(REPOSITORY / "LICENSE", installation.path)
    environment = {
        **os.environ,
        "JOBSCTL_HOME": str(installation.home.path),
        "PATH": f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}",
    }
    transcript = ""
    for command, shown in commands(text):
        done = subprocess.run(
            ["bash", "-c", command],
            cwd=installation.path,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        transcript += f"$ {command}\n{done.stdout}"
        assert done.returncode == 0, transcript
        assert key_lines(shown), f"the page shows no key line for {command}"
        printed = iter(key_lines(done.stdout))  # consumed as it is searched, so order counts
        for line in key_lines(shown):
            assert line in printed, f"{line!r} is missing from:\n$ {command}\n{done.stdout}"
    assert "Traceback" not in transcript
    return transcript


def test_the_job_file_shown_is_the_example():
    (shown,) = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
    example = (REPOSITORY / "examples" / "train" / "job.yaml").read_text()
    assert yaml.safe_load(shown) == yaml.safe_load(example)


@pytest.mark.slow
@pytest.mark.timeout(400)
async def test_the_local_part(installation):
    undisturbed, preempted = re.findall(
        r"^result: .*", follow(LOCAL_PART, installation), re.MULTILINE
    )
    assert preempted == undisturbed


@pytest.mark.cluster
@pytest.mark.timeout(400)
async def test_the_kubernetes_part(cluster_installation):  # noqa: F811
    # The page's job ids continue from its local part.
    for _ in re.findall(r"^\$ jobsctl submit", LOCAL_PART, re.MULTILINE):
        await cluster_installation.submit("true")
    assert "Recoveries: 1" in follow(CLUSTER_PART, cluster_installation)
