"""The keys of a job and its tasks."""

from datetime import UTC, datetime

import pytest

from jobsctl.errors import InvalidInputError
from jobsctl.spec import JobSpec


@pytest.mark.parametrize(
    "text", ["3.10", "010", "12:30", "1e-4", "0x1F", "1_000", "2024-01-02", "[1,2]", '{"a": 1.0}']
)
def test_variables_stay_as_typed(read, text):
    (task,) = read(f"envs:\n  A: {text}\nsecrets:\n  B: {text}").tasks
    assert (task.envs, task.secret_values()) == ({"A": text}, {"B": text})


def test_booleans_and_nulls(read):
    (task,) = read("name: 1.10\nrun: true\nfile_mounts:\nenvs: {ON: true, B: no, C: , D: ''}").tasks
    assert (task.name, task.run, task.file_mounts) == ("1.10", "true", {})
    assert task.envs == {"ON": "True", "B": "False", "C": None, "D": ""}


def test_secret_references_are_required_secrets(read):
    (task,) = read("secrets: [secrets:A, secrets:workspace.B]").tasks
    assert task.secrets == {"A": None, "B": None}


def test_secrets_stay_out_of_dumps():
    job = JobSpec(run="x", secrets={"TOKEN": "hunter2"})
    assert job.tasks[0].secret_values() == {"TOKEN": "hunter2"}
    assert job.model_dump_json() == '{"tasks":[{"secrets":{"TOKEN":null},"run":"x"}]}'
    assert "hunter2" not in f"{job!r} {job} {job.model_dump()}"


def test_a_task_in_python_is_a_job(read, refusal):
    job = JobSpec(name="x", run="echo hi", resources={"cpus": 2})
    assert job.name == "x"
    assert job == read("{name: x, run: echo hi, resources: {cpus: 2}}")
    assert "did you mean 'run'?" in refusal(JobSpec, rum="x")
    assert "not valid UTF-8" in refusal(JobSpec, envs={"A": "\udc80"})


def test_a_copy_forgets_what_was_derived():
    (task,) = JobSpec(file_mounts={"/a": "a"}).tasks
    assert task.local_mounts == {"/a": "a"}
    assert task.model_copy(update={"file_mounts": {}}).local_mounts == {}


def test_several_documents_are_a_pipeline(read):
    job = read("name: both\n---\nname: a\nrun: x\n---\n---\nrun: y")
    assert (job.name, job.execution) == ("both", "serial")
    assert [task.name for task in job.tasks] == ["a", None]
    assert len(read("name: a\nrun: x\n---\nrun: y").tasks) == 2


def test_a_parallel_header_makes_a_group(read):
    job = read("""
        name: group
        execution: Parallel
        primary_tasks: [a]
        termination_delay: {b: 1m, default: 5}
        ---
        name: a
        ---
        name: b
    """)
    assert (job.execution, job.primary_tasks) == ("parallel", ("a",))
    assert job.termination_delay == {"b": 60, "default": 5}


def test_limits_are_read_with_their_units(read):
    limits = "max_duration: 1h30m, deadline: 2030-06-01 18:00:00Z, preemption_signal: usr1"
    job = read(f"job: {{{limits}}}").tasks[0].job
    assert (job.max_duration, job.preemption_signal) == (5400, "SIGUSR1")
    assert job.deadline == datetime(2030, 6, 1, 18, tzinfo=UTC)
    assert read("job: {deadline: 2D}").tasks[0].job.deadline == 172_800


def test_older_config_spelling(read):
    older = read("experimental: {config_overrides: {docker: {run_options: -it}}}")
    assert older == read("config: {docker: {run_options: [-it]}}")


def test_settings_and_mounts(read):
    (task,) = read("""
        run: x
        envs:
        api_server_access: false
        workdir: {url: https://example.com/r.git}
        job: {budget: 5}
        resources: {cpus: 1}
        file_mounts:
          /a: data
          /b: s3://bucket/key
          /c: {name: c, mode: copy, store: GCS, _bucket_sub_path: sub, _force_delete: true}
    """).tasks
    storage = task.file_mounts["/c"]
    assert (storage.mode, storage.store, storage.bucket_sub_path) == ("COPY", "gcs", "sub")
    assert task.local_mounts == {"/a": "data"}
    assert sorted(task.settings()) == (
        ["file_mounts", "file_mounts.bucket", "job.budget", "run", "workdir", "workdir.url"]
    )


GROUP = "name: g\nexecution: parallel\n"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("num_nodes: 0", "greater than or equal to 1"),
        ("envs: {1A: x}", "envs.1A: a variable's name"),
        ("workdir: https://example.com/r.git", "a git repository goes in"),
        ("workdir: {ref: main}", "workdir.url: is required"),
        ("workdir: .\nfile_mounts: {~/sky_workdir: x}", "is where workdir goes"),
        ("file_mounts: {a: x, ~/sky_workdir/a: y}", "is the same path as a"),
        ("file_mounts: {/a: }", "expected text, not an empty value"),
        ("file_mounts: {/a: {source: data}}", "needs a bucket's name"),
        ("file_mounts: {/a: {name: n, source: s3://b}}", "/a.name: cannot be given"),
        ("file_mounts: {/a: {name: n, source: [a/x, b/x]}}", "would collide"),
        ("volumes: {/a: {sub_path: x}}", "needs a name, a size or a host_path"),
        ("job: {max_duration: soon}", "expected a duration"),
        ("job: {deadline: 2030-13-01}", "expected a time"),
        ("job: {deadline: 01/06/2030}", "expected a time such as 2030-06-01"),
        ("job: {preemption_signal: SIGTREM}", "did you mean 'SIGTERM'?"),
        ("experimental: {other: 1}", "takes only the key"),
        ("experimental: {config_overrides: {dokcer: 1}}", "did you mean 'docker'?"),
        ("pool: {workers: 1}\nservice: {replicas: 1}", "together with service"),
        ("pool: {min_workers: 3, max_workers: 2}", "more than max_workers"),
        ("name: g\nexcution: parallel\n---\nrun: x", "did you mean 'execution'?"),
        ("primary_tasks: [a]\n---\nname: a", "needs `execution: parallel`"),
        (GROUP + "---\nrun: x", "job.yaml:4: name: a group's task needs a name"),
        (GROUP + "---\nname: a\n---\nname: a", "job.yaml:6: name: another task"),
        (GROUP + "primary_tasks: [trian]\n---\nname: train", "did you mean 'train'?"),
        (GROUP + "termination_delay: {b: 1}\n---\nname: a", "no such task"),
    ],
)
def test_an_invalid_job_is_refused_with_its_cause(read, refusal, content, expected):
    assert expected in refusal(read, content)


@pytest.mark.parametrize(
    "typed", ["outputs", "./outputs/", "~/sky_workdir/outputs", "a/../outputs"]
)
def test_a_checkpoint_dir_is_one_path_however_it_is_typed(typed):
    assert (
        JobSpec(run="true", job={"checkpoint_dir": typed}).tasks[0].job.checkpoint_dir == "outputs"
    )


@pytest.mark.parametrize("typed", [".", "", "..", "../x", "/data", "~/x", "$OUT", "data/runs"])
def test_a_checkpoint_dir_that_a_restore_must_not_empty_is_refused(typed):
    mounts = {"data": {"source": "s3://bucket"}}
    with pytest.raises(InvalidInputError, match="checkpoint_dir"):
        JobSpec(run="true", file_mounts=mounts, job={"checkpoint_dir": typed})
