"""Real conda and real launchers, between a job's shell and its script."""

import os

import pytest

from jobsctl import Status
from tests.harness import until
from tests.trainers import harness
from tests.trainers.harness import CONDA, CONDA_ENVIRONMENT, NOTICE_SECONDS, VENV

pytestmark = [pytest.mark.trainers, pytest.mark.timeout(180)]

# `conda run` holds output back, so the script tells the test where it is through files.
SAVES_LATE = """\
import os, pathlib, signal, time

state = pathlib.Path(os.environ["JOBSCTL_CHECKPOINT_DIR"], "state")
scratch = pathlib.Path(os.environ["SCRATCH"])
if os.environ["JOBSCTL_ATTEMPT"] == "1":
    signals = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    (scratch / f"ready{os.environ.get('RANK', 0)}").touch()
    while not signals:
        time.sleep(0.02)
    time.sleep(1)
    state.write_text("saved after the signal")
else:
    (scratch / "restored").write_text(state.read_text() if state.exists() else "nothing")
"""
PRINT_PREFIX = "python -c 'import sys; print(sys.prefix)'"
OFFLINE = {"CONDA_OFFLINE": "true", "CONDA_NUMBER_CHANNEL_NOTICES": "0"}


def submit(installation, path, **document):
    """Submit from a shell whose PATH starts with the directories in `path`."""
    envs = harness.variables() | OFFLINE | {"SCRATCH": str(installation.path)}
    del envs["PATH"]
    file = installation.write(
        "job.yaml", {"resources": {"infra": "local"}, "envs": envs, **document}
    )
    return installation.cli_submit(
        file, env={"PATH": os.pathsep.join([*map(str, path), os.defpath])}
    )


async def last_line(installation, job):
    info, lines = await job.wait(), await installation.lines(job)
    assert info.status is Status.SUCCEEDED, "\n".join(lines)
    return lines[-1]


@pytest.mark.parametrize(
    "launcher",
    [
        "conda run -n train python",
        "conda run -n train --no-capture-output python",
        f"{VENV}/bin/accelerate launch --cpu --num_processes 1",
        # This flag chooses accelerate's launcher of several processes. The script needs no GPU.
        f"{VENV}/bin/accelerate launch --multi_gpu --num_processes 2"
        " --main_process_ip 127.0.0.1 --main_process_port $PORT",
    ],
    ids=["conda run", "conda run uncaptured", "accelerate launch", "accelerate launch of two"],
)
async def test_a_script_that_saves_a_second_after_the_signal_is_saved_behind(
    installation, launcher
):
    (installation.path / "train.py").write_text(SAVES_LATE)
    job = submit(installation, [CONDA / "condabin"], run=f"{launcher} $SCRATCH/train.py")
    processes = 2 if "--num_processes 2" in launcher else 1
    await until(lambda: len(list(installation.path.glob("ready*"))) == processes)
    await job.preempt(notice=NOTICE_SECONDS)
    assert (await job.wait()).status is Status.SUCCEEDED
    assert (installation.path / "restored").read_text() == "saved after the signal"


@pytest.mark.parametrize("prefix", [CONDA_ENVIRONMENT, VENV], ids=["conda", "venv"])
async def test_an_environment_that_is_first_on_the_path_stays_the_chosen_python(
    installation, prefix
):
    job = submit(installation, [prefix / "bin", CONDA / "bin"], run=PRINT_PREFIX)
    assert await last_line(installation, job) == str(prefix)


@pytest.mark.parametrize(
    ("activation", "prefix"),
    [
        (f". {CONDA}/etc/profile.d/conda.sh; conda activate train", CONDA_ENVIRONMENT),
        (f". {VENV}/bin/activate", VENV),
    ],
    ids=["conda", "venv"],
)
async def test_an_environment_that_bashrc_activates_stays_the_chosen_python(
    installation, activation, prefix
):
    job = submit(
        installation, [CONDA / "bin"], setup=f"echo '{activation}' >>~/.bashrc", run=PRINT_PREFIX
    )
    assert await last_line(installation, job) == str(prefix)


async def test_conda_activate_works_inside_a_script_that_run_calls(installation):
    (installation.path / "train.sh").write_text(f"set -e\nconda activate train\n{PRINT_PREFIX}\n")
    job = submit(installation, [CONDA / "bin"], run="bash $SCRATCH/train.sh")
    assert await last_line(installation, job) == str(CONDA_ENVIRONMENT)
