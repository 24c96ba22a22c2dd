"""What `setup` and `run` see."""

import json
import os
import re
import subprocess
import uuid

import pytest
from hypothesis import find, settings
from hypothesis import strategies as st

from jobsctl import Status
from tests.harness import open_installation

DUMP = "python3 -c 'import json, os; print(json.dumps(dict(os.environ)))'"


async def test_the_variables_of_each_phase(shared):
    job = await shared.submit(DUMP, setup=DUMP, num_nodes=2, name="My_Job.1")
    await job.wait()
    setup, run = (json.loads(line) for line in await shared.lines(job) if line.rank == 1)
    stamp = r"\d{4}(-\d\d){5}-\d{6}"
    assert re.fullmatch(rf"sky-managed-{stamp}_My_Job\.1_{job.id}-0", run["SKYPILOT_TASK_ID"])
    assert json.loads(run["SKYPILOT_CLUSTER_INFO"])["cluster_name"] == f"my-job-1-{job.id}"
    in_both = {
        "SKYPILOT_TASK_IDS": run["SKYPILOT_TASK_ID"],
        "SKYPILOT_MANAGED_JOB_ID": str(job.id),
        "SKYPILOT_JOB_RANK": "0",
        "SKYPILOT_NUM_JOBS": "1",
        "SKYPILOT_NUM_NODES": "2",
        "JOBSCTL_ATTEMPT": "1",
        "PYTHONUNBUFFERED": "1",
    }
    of_node = {"NODE_RANK": "1", "NODE_IPS": "127.0.0.1\n127.0.0.1", "NUM_GPUS_PER_NODE": "0"}
    assert (
        in_both | {f"SKYPILOT_SETUP_{k}": v for k, v in of_node.items()}
    ).items() <= setup.items()
    assert (in_both | {f"SKYPILOT_{k}": v for k, v in of_node.items()}).items() <= run.items()
    assert not {"SKYPILOT_NODE_RANK", "CUDA_VISIBLE_DEVICES"} & setup.keys()
    assert "AWS_SECRET_ACCESS_KEY" not in run  # the controller's shell has it
    assert run["PWD"] == f"{run['HOME']}/sky_workdir"


async def test_the_shell_is_interactive_forgiving_and_reads_bashrc(shared):
    setup = """
        echo 'case $- in *i*) ;; *) return;; esac; export FROM_RC=yes MINE=lost' >> ~/.bashrc
        export FROM_SETUP=yes
        (sleep 600 & echo $! > daemon)
    """
    run = (
        'false; echo "hi!x $FROM_RC ${FROM_SETUP-no} $MINE"; kill -0 $(cat daemon) && false | true'
    )
    result, lines = await shared.run(run, setup=setup, envs={"MINE": "kept"})
    assert (result.status, lines) == (
        Status.SUCCEEDED,
        ["hi!x yes no kept", "jobsctl: ending what the script left running: sleep"],
    )


async def test_a_script_that_signals_its_own_group_on_exit_succeeds(shared):
    result, _ = await shared.run("trap 'kill 0' EXIT; sleep 600 & echo done")
    assert (result.status, result.recoveries) == (Status.SUCCEEDED, 0)


async def test_a_secret_is_masked_however_the_shell_prints_it(shared):
    secrets = {"KEY": "first-line\nsecond-line", "QUOTED": "abc'def-ghi"}
    _, lines = await shared.run('echo $KEY; set -x; : "$QUOTED"', secrets=secrets)
    assert lines == ["*** ***", "+ : '***'"]


async def test_any_text_in_a_variable_name_or_path_reaches_the_job_unchanged(shared):
    texts = [
        "$(echo x) `y` ${Z}",
        "a'b\"c\\",
        " two\nlines\r\t ",
        "é😀\u2028",
        "-n",
        "!!",
        "%s",
        "*",
    ]
    any_text = st.text(
        st.characters(codec="utf-8", exclude_characters="\0/"), min_size=1, max_size=30
    )
    find(
        any_text,
        lambda t: texts.append(t) or len(texts) > 100,
        settings=settings(derandomize=True, database=None),
    )
    names = {f"f{text}" for text in texts}
    (shared.path / "files").mkdir()
    for name in names:
        (shared.path / "files" / name).touch()
    (shared.path / "one").touch()
    envs = {f"V{index}": text for index, text in enumerate(texts)}
    _, (variables, files) = await shared.run(
        f"{DUMP}; python3 -c 'import json, os; print(json.dumps(os.listdir()))'",
        name=texts[0] + texts[1],
        envs=envs,
        workdir=str(shared.path / "files"),
        file_mounts={'it\'s `a` "mount"': str(shared.path / "one")},
    )
    assert envs.items() <= json.loads(variables).items()
    assert texts[0] + texts[1] in json.loads(variables)["SKYPILOT_TASK_ID"]
    assert set(json.loads(files)) == names | {'it\'s `a` "mount"'}


async def test_an_absolute_mount_leaves_this_machine_as_it_was(shared):
    for name, text in (("source", "staged"), ("existing", "mine")):
        (shared.path / name).mkdir()
        (shared.path / name / "file").write_text(f"{text}\n")
    new, existing = f"/jobsctl-{uuid.uuid4().hex}/data", shared.path / "existing"
    source = str(shared.path / "source")
    result, lines = await shared.run(
        f"cat {new}/file {existing}/file; echo changed > {existing}/file",
        file_mounts={new: source, str(existing): source},
    )
    assert (result.status, lines) == (Status.SUCCEEDED, ["staged", "staged"])
    assert (existing / "file").read_text() == "mine\n"
    assert not os.path.exists(os.path.dirname(new))


async def test_ignored_files_stay_and_tracked_ones_go(shared):
    repository = shared.path / "repository"
    (repository / "ignored").mkdir(parents=True)
    (repository / ".gitignore").write_text("ignored/\n*.bin\n")
    (repository / "tracked.bin").write_text("weights\n")
    for number in range(50_000):
        os.link(repository / ".gitignore", repository / "ignored" / str(number))
    for command in (["init", "-q"], ["add", "-f", "tracked.bin"]):
        subprocess.run(["git", *command], cwd=repository, check=True)
    os.utime(repository / "ignored", (0, 0))

    job = ("--workdir", repository, "--", "ls -A")
    listed = shared.cli("submit", "--dry-run", *job).stdout.split("FILES\n")[1].split()
    assert sorted(listed) == ["~/sky_workdir/.gitignore", "~/sky_workdir/tracked.bin"]
    assert shared.cli("submit", "-y", *job).stdout.splitlines()[1:] == [".gitignore", "tracked.bin"]
    assert (repository / "ignored").stat().st_atime == 0  # listing it would have set that


async def test_links_and_modes_are_kept_and_an_outward_link_is_reported(shared):
    files = shared.path / "files"
    (files / "empty").mkdir(parents=True)
    (files / "tool").write_text("#!/bin/sh\necho ran\n")
    (files / "tool").chmod(0o750)
    (files / "inner").symlink_to("tool")
    (files / "outward").symlink_to("../elsewhere")
    script = "./inner; readlink inner; stat -c %a tool; ls -d empty"
    done = shared.cli("submit", "-y", "--workdir", files, "--", script)
    assert done.stdout.splitlines()[1:] == ["ran", "tool", "750", "empty"]
    assert "outward" in done.stderr


async def test_a_secret_reaches_the_job_and_nothing_else(installation):
    secret = f"marker-{uuid.uuid4().hex}"
    script = 'echo "leaked $TOKEN"; echo ${#TOKEN}; sleep 600'
    done = installation.cli(
        "submit", "-y", "-o", "id", "--secret", "TOKEN", "--", script, env={"TOKEN": secret}
    )
    job = installation.client.job(int(done.stdout))
    await installation.until_logged(job, str(len(secret)))
    shown = [
        installation.cli(*command, check=None).stdout
        for command in (("show", 1, "-o", "json"), ("events", "-o", "json"))
    ]
    arguments = subprocess.check_output(["ps", "-eww", "-o", "args"], text=True)
    assert secret not in "".join([*shown, done.stderr, arguments])
    assert (await installation.lines(job))[0] == "leaked ***"
    assert not [
        f
        for f in installation.home.path.rglob("*")
        if f.is_file() and secret.encode() in f.read_bytes()
    ]


async def test_gpus_and_cpus_are_handed_out_in_order_of_priority(installation):
    installation.configure({"local": {"gpus": "A100:2"}})
    script = 'echo "$CUDA_VISIBLE_DEVICES"; echo $SKYPILOT_MANAGED_JOB_ID >> $SCRATCH/pids'
    holder = await installation.submit(f"{script}; sleep 600", resources={"accelerators": "a100"})
    await installation.until_logged(holder, "0")
    assert (await installation.run(script, resources={"accelerators": "A100:1"}))[1] == ["1"]
    both = {"accelerators": "A100:2"}
    waiting = [
        await installation.submit(script, resources=both | {"priority": p}) for p in (0, 0, 5)
    ]
    info = await installation.until_job(waiting[0], lambda info: info.tasks[0].tried)
    assert (info.status, len(info.tasks[0].tried)) == (Status.PENDING, 4)
    await installation.until_job(waiting[2], lambda info: info.tasks[0].tried)
    await holder.cancel()
    await installation.client.several(job.id for job in waiting).wait()
    assert installation.pids() == [1, 2, 5, 3, 4]
    assert await installation.lines(waiting[0]) == ["0,1"]


async def test_a_variable_that_names_itself_extends_the_nodes_value(shared):
    envs = {"PATH": "/opt/tool/bin:~/bin:$PATH", "NEW": "${NEW}:$TOOL", "TOOL": "a $(b) $HOME"}
    envs |= {"A": "a${A:+:$A}", "B": "b:${B:-}"}
    run = f"ls > /dev/null && [ \"$PW\" = '$PW:x' ] && {DUMP}"
    _, (dump,) = await shared.run(run, envs=envs, secrets={"PW": "$PW:x"})
    seen = json.loads(dump)
    assert f"/opt/tool/bin:{seen['HOME']}/bin:" in seen["PATH"] and "/usr/bin" in seen["PATH"]
    assert (seen["NEW"], seen["TOOL"]) == (":a $(b) $HOME", "a $(b) $HOME")
    assert (seen["A"], seen["B"]) == ("a:", "b:")
    assert not [name for name in seen if "CARRIED" in name]


@pytest.mark.slow
async def test_a_tree_of_any_depth_is_removed_with_its_node(installation):
    nest = "import os\nfor _ in range(2100): os.mkdir('d'); os.chdir('d')\nopen('f', 'w')"
    job = await installation.submit(f'python3 -c "{nest}"')
    assert (await installation.finalized(job)).status is Status.SUCCEEDED
    assert not list((installation.home.path / "nodes").glob("*/home"))


async def test_the_checkpoint_library_is_found_in_a_home_with_a_colon(tmp_path):
    async with open_installation(tmp_path, tmp_path / "a:b") as installation:
        _, lines = await installation.run("python3 -Sc 'import jobsctl.checkpoint as c; print(c)'")
    assert "library/jobsctl/checkpoint.py" in lines[0]
