"""Flags, variables and local paths are applied to a job."""

from pathlib import Path

import pytest

from jobsctl.spec import Amount, JobSpec, Overrides, load_job


def test_variables_are_substituted(load, write, tmp_path):
    write("", 'da"ta/x')
    (task,) = load(
        """
        name: $DIR
        envs: {DIR: wrong, MODE: copy, NESTED: $DIR}
        workdir: ${DIR}
        run: echo $DIR
        file_mounts:
          /in/$DIR: $DIR/x
          /out: {name: $NESTED-$DIRT, mode: $MODE}
        """,
        env=['DIR=da"ta'],
    ).tasks
    assert (task.name, task.run, task.envs["NESTED"]) == ("$DIR", "echo $DIR", "$DIR")
    assert task.workdir == str(tmp_path / 'da"ta')
    assert task.local_mounts == {'/in/da"ta': str(tmp_path / 'da"ta/x')}
    assert (task.file_mounts["/out"].name, task.file_mounts["/out"].mode) == ("$DIR-$DIRT", "COPY")


def test_a_secret_in_a_path_is_filled_in_only_on_request(load, write, tmp_path):
    write("", "hunter2/x")
    job = load("workdir: $KEY\nfile_mounts: {/a: 's3://${KEY}/b'}", secret=["KEY=hunter2"])
    assert "hunter2" not in job.model_dump_json() + repr(job)
    stored = JobSpec.model_validate_json(job.model_dump_json())
    task = stored.tasks[0].with_secrets(job.tasks[0].secret_values())
    assert (task.workdir, task.file_mounts) == (str(tmp_path / "hunter2"), {"/a": "s3://hunter2/b"})


def test_precedence_of_variables(load, write, monkeypatch):
    monkeypatch.setenv("SHELLS", "copied")
    (task,) = load(
        "envs: {A: yaml, B: yaml, C: yaml, MOVED: }\nsecrets: {S: , T: , U: , V: }",
        env_file=[write("B=file\nC=file\nS=env-file\nT=env-file", "a.env")],
        secret_file=[write("T=file\nU=file", "b.env")],
        env=["C=x=y", "SHELLS", "V=env"],
        secret=["U=flag", "MOVED="],
    ).tasks
    assert task.envs == {"A": "yaml", "B": "file", "C": "x=y", "SHELLS": "copied"}
    secrets = {"S": "env-file", "T": "file", "U": "flag", "V": "env", "MOVED": ""}
    assert task.secret_values() == secrets


def test_one_tasks_secret_is_not_anothers_env(load):
    job = load("secrets: {KEY: }\n---\nrun: x", env=["KEY=hunter2"])
    assert "hunter2" not in job.model_dump_json()


def test_env_file_variants(load, write):
    text = '---\r\n# note\r\nexport A="é\r\nb"\r\n\r\nB = ${A} # why\r\n'
    (task,) = load("run: x", env_file=[write(text.encode("utf-8-sig"), ".env")]).tasks
    assert task.envs == {"A": "é\nb", "B": "${A}"}


def test_bad_env_files(load, write, refusal):
    message = refusal(load, "run: x", secret_file=[write('A=1\n\nhunter2\nB="hunter2', ".env")])
    assert [line[:7] for line in message.splitlines()] == [".env:3:", ".env:4:"]
    assert "hunter2" not in message
    utf16 = write("A=1".encode("utf-16"), ".env")
    assert "save it as UTF-8" in refusal(load, "run: x", env_file=[utf16])


def test_everything_missing_is_reported_at_once(load, refusal, monkeypatch, tmp_path):
    monkeypatch.setenv("A", "not taken from the shell")
    content = "envs: {A: }\nsecrets: {B: }\nworkdir: gone\nfile_mounts: {/a: $A/x}"
    first, second, third = refusal(load, content).splitlines()
    assert first.startswith("job.yaml:1: envs.A: needs a value: pass --env A=VALUE")
    assert second.startswith("job.yaml:2: secrets.B: needs a value: pass --secret B=VALUE")
    assert third == f"job.yaml:3: workdir: {tmp_path}/gone does not exist"


def test_paths_follow_the_shell(write, refusal, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "project"))
    write("", "project/code/main.py")
    beside = write("workdir: code", "project/job.yaml")
    message = refusal(load_job, beside, Overrides(), Path("home"))
    assert "only beside the YAML file, at project/code" in message
    for workdir in ("~/code", "project/code/", "project/../project/code"):
        (task,) = load_job(beside, Overrides(workdir=workdir), Path("home")).tasks
        assert task.workdir == str(tmp_path / "project/code")


def test_a_job_gets_its_name(load):
    pipeline = "name: p\n---\nrun: x\n---\nname: last"
    assert [task.name for task in load(pipeline, name="n").tasks] == ["n-0", "last"]
    single = load("name: old", name="new", num_nodes=2)
    assert (single.name, single.tasks[0].name, single.tasks[0].num_nodes) == ("new", "new", 2)


def test_git_flags(load):
    assert load("workdir: {url: u, ref: a}", git_ref="b").tasks[0].workdir.ref == "b"
    assert load("workdir: gone", git_url="u").tasks[0].workdir.url == "u"


def test_infra_redirects_every_task_and_candidate(load):
    job = load(
        "resources: {cloud: aws, any_of: [{region: a}, {zone: b}]}\n---\nresources: {infra: gcp/r}",
        resources={"infra": "local"},
    )
    places = [[each.written() for each in task.candidates] for task in job.tasks]
    assert places == [[{"cloud": "local"}]] * 2


def test_resource_flags(load):
    (task,) = load(
        """
        resources:
          infra: aws/us-east-1
          memory: 8
          use_spot: true
          job_recovery: {max_restarts_on_errors: 2}
          ordered: [{gpus: T4, cpus: 1}, {gpus: L4}]
        """,
        resources={
            "gpus": "None",
            "cpus": "4+",
            "memory": None,
            "use_spot": False,
            "region": "eu-west-1",
            "job_recovery": "failover",
        },
    ).tasks
    (only,) = task.candidates
    assert (only.accelerator, only.cpus, only.memory) == (None, Amount(4, True), Amount(8))
    assert (only.cloud, only.region, only.use_spot) == ("aws", "eu-west-1", False)
    assert (task.recovery.strategy, task.recovery.max_restarts_on_errors) == ("FAILOVER", 2)


def test_an_autostop_hook_becomes_a_hook(load):
    (task,) = load("resources: {autostop: {down: true, hook: bye, hook_timeout: 9}}").tasks
    assert [dict(hook) for hook in task.config.hooks] == [
        {"run": "bye", "events": ("down",), "timeout": 9}
    ]


def test_a_spec_loads_like_a_file_and_loading_twice_changes_nothing(load):
    fields = {"name": "a", "workdir": ".", "secrets": {"A": "b"}}
    loaded = load_job(JobSpec(**fields), Overrides(), Path("home"))
    assert loaded == load(str(fields))
    assert load_job(loaded, Overrides(), Path("home")) == loaded


@pytest.mark.parametrize(
    ("content", "flags", "expected"),
    [
        ("workdir: job.yaml", {}, "is not a directory"),
        ("workdir: $HOME/x", {}, "$HOME is not in envs"),
        ("workdir: $A", {"env": ["A="]}, "workdir: is empty"),
        ("file_mounts: {/a: {name: n, source: job.yaml}}", {}, "must be in a list"),
        ("file_mounts: {/a: {name: n, source: [., gone]}}", {}, "/a.source[1]: "),
        ("file_mounts: {/a: {name: n, store: $S}}", {}, "$S is not in envs"),
        ("file_mounts: {/a: {name: n, store: $S}}", {"env": ["S=s4"]}, "unknown value 's4'"),
        ("file_mounts: {/a: ., /$A: .}", {"env": ["A=a"]}, "another entry is also at /a"),
        ("workdir: {url: $A}", {"secret": ["A=-x"]}, "once its secrets are filled in"),
        ("envs: {SKYPILOT_DOCKER_SERVER: s}", {}, "also needs SKYPILOT_DOCKER_PASSWORD and"),
        ("run: x", {"env": ["NOT_SET_HERE"]}, "--env: NOT_SET_HERE is not set in this shell"),
        ("run: x", {"env": ["A=\udcff"]}, "--env: A contains bytes that are not valid UTF-8"),
        ("run: x", {"secret": ["a-b"]}, "--secret: expected NAME=VALUE"),
        ("run: x", {"env_file": ["gone"]}, "gone: cannot be read"),
        ("run: x", {"num_nodes": 0}, "--num-nodes: must be greater"),
        ("run: x", {"git_ref": "main"}, "--git-ref needs --git-url"),
        ("run: x", {"resources": {"disk_size": "big"}}, "--disk-size: expected a size"),
        ("run: x", {"resources": {"infra": "aws", "zone": "z"}}, "--infra cannot be used"),
    ],
)
def test_an_invalid_file_or_flag_is_refused_with_its_cause(load, refusal, content, flags, expected):
    assert expected in refusal(load, content, **flags)
