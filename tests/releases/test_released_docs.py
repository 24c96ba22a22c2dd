"""A program that follows the docs of version 0.1.0 keeps working."""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

import pytest

from jobsctl.providers.contract import MachineContract
from tests.plugins import write_distribution

pytestmark = pytest.mark.slow

LOCAL = {"resources": {"infra": "local"}}
LIST_FLAGS = """
import click, json
from %s import root

def flags(command, path):
    yield from (f"{path} {flag}" for each in command.params for flag in each.opts)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from flags(command.get_command(context, name), f"{path} {name}")

print(json.dumps([flag for flag in flags(root, "jobsctl") if " -" in flag]))
"""


@pytest.fixture
def blocks(release):
    """The code blocks of one language on a released page."""

    def find(page, language="python"):
        text = (release / "docs" / page).read_text()
        return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)

    return find


@pytest.fixture
def plugins(installation, monkeypatch):
    """Makes the modules in the test's directory importable, in every process that it starts."""
    monkeypatch.setenv("PYTHONPATH", str(installation.path), prepend=os.pathsep)
    return lambda toml: write_distribution(
        installation.path, tomllib.loads(toml)["project"]["entry-points"]
    )


def python(installation, *arguments, **variables):
    environment = {**os.environ, "JOBSCTL_HOME": str(installation.home.path), **variables}
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=installation.path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def with_client(code):
    """A whole program around a fragment that uses `client`."""
    body = textwrap.indent(code, " " * 8)
    start = (
        "import asyncio, jobsctl\nasync def main():\n    async with jobsctl.connect() as client:"
    )
    return f"{start}\n{body}\nasyncio.run(main())"


async def test_the_first_example_of_the_python_api(installation, blocks):
    installation.write("job.yaml", {**LOCAL, "run": "echo rate $LR"})
    assert python(installation, "-c", *blocks("python.md")) == "rate 0.1\nSUCCEEDED 0\n"


async def test_the_example_of_a_sweep(installation, release):
    lines = python(installation, release / "examples/sweep.py").splitlines()
    assert sorted(line.partition(" ")[2] for line in lines) == [
        f"SUCCEEDED lr={rate} seed={seed}" for rate in (0.01, 0.1) for seed in (1, 2)
    ]


async def test_the_fragments_on_many_jobs(installation, blocks):
    sweep, pool = blocks("many-jobs.md")
    installation.write("job.yaml", {**LOCAL, "run": "true"})
    installation.write("pool.yaml", {**LOCAL, "pool": {"workers": 1}})
    program = with_client(f"{sweep}print(*(each.status for each in results))\n{pool}")
    assert python(installation, "-c", program).startswith("SUCCEEDED SUCCEEDED\n[WorkerInfo(")


async def test_the_example_of_save(installation, blocks):
    (installation.path / "count.py").write_text(blocks("checkpoints.md")[0].replace("1000", "3"))
    job = await installation.submit(f"{sys.executable} -S $SCRATCH/count.py")
    assert (await job.wait()).status == "SUCCEEDED"
    assert [each.number for each in await job.checkpoints()] == [3, 2, 1]


async def test_the_example_of_an_admin_policy(installation, blocks, plugins):
    (installation.path / "my_package.py").write_text(*blocks("team.md"))
    installation.configure({"admin_policy": "my_package.SpotOnly"})
    info, _ = await installation.run("true", **LOCAL)
    assert [attempt.spot for attempt in info.attempts] == [True]


@pytest.mark.parametrize("strategy", ["SAME_ZONE", "STAY_PUT"])
async def test_the_examples_of_a_strategy(installation, release, blocks, plugins, strategy):
    if strategy == "SAME_ZONE":
        (installation.path / "same_zone.py").write_text(*blocks("strategies.md"))
        plugins(*blocks("strategies.md", "toml"))
    else:
        shutil.copy(release / "examples/strategy/stay_put.py", installation.path)
        plugins((release / "examples/strategy/pyproject.toml").read_text())
    script = "echo up; [ $JOBSCTL_ATTEMPT = 2 ] || sleep 600"
    job = await installation.submit(script, resources={"job_recovery": strategy})
    await installation.until_logged(job, "up")
    await job.preempt()
    assert [attempt.place for attempt in (await job.wait()).attempts] == ["local/east/east-a"] * 2


async def test_a_provider_passes_the_contract_that_the_docs_show(
    installation, release, blocks, plugins
):
    shutil.copy(Path(__file__).with_name("jobsctl_mycloud.py"), installation.path)
    plugins(*blocks("plugins.md", "toml"))
    (installation.path / "test_mycloud.py").write_text(blocks("plugins.md")[1])
    # Its machines share a disk, so it runs the tests that the released suite had, and no later one.
    machine_tests = (name for name in vars(MachineContract) if name.startswith("test_"))
    chosen = " or ".join([*machine_tests, "test_a_preempted_job_recovers"])
    suite = (release / "jobsctl/providers/contract.py").read_text()
    report = python(
        installation, "-m", "pytest", "-q", f"--basetemp={installation.path}/tmp", "-k", chosen
    )
    assert f"{suite.count('def test_')} passed" in report
    assert "mycloud: enabled" in installation.cli("check", "mycloud").stdout


async def test_every_released_flag_is_still_there(installation, release):
    released = python(installation, "-c", LIST_FLAGS % "jobsctl.cli.root", PYTHONPATH=str(release))
    current = python(installation, "-c", LIST_FLAGS % "jobsctl.cli.root")
    assert len(json.loads(released)) > 100
    assert set(json.loads(released)) - set(json.loads(current)) == set()


async def test_every_released_route_and_json_field_is_still_there(installation, released):
    async def names():
        document = await installation.client.api.call("GET", "/v1/openapi.json")
        schemas = document["components"]["schemas"]

        def fields(value, path, seen=()):
            if isinstance(value, list):
                for each in value:
                    yield from fields(each, path, seen)
            elif isinstance(value, dict):
                if (name := value.get("$ref", "").rpartition("/")[2]) and name not in seen:
                    yield from fields(schemas[name], path, (*seen, name))
                if "in" in value:
                    yield f"{path} ?{value['name']}"
                for key, each in value.get("properties", {}).items():
                    yield f"{path}.{key}"
                    yield from fields(each, f"{path}.{key}", seen)
                yield from fields([v for k, v in value.items() if k != "properties"], path, seen)

        routes = {f"{m} {p}": op for p, ops in document["paths"].items() for m, op in ops.items()}
        return {*routes, *(name for route, op in routes.items() for name in fields(op, route))}

    released("controller", "start")
    before = await names()
    released("controller", "stop")
    assert len(before) > 200
    assert before - await names() == set()
