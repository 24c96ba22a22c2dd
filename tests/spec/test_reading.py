"""YAML is read within limits, and errors have their lines."""

from pathlib import Path

import pytest

from jobsctl.spec import read_job

JOB = 'name: café\nenvs:\n  LIST: ["é",2]\nrun: |\n  echo é\n  echo two\n'


@pytest.mark.parametrize(
    "content",
    [
        JOB.encode(),
        JOB.replace("\n", "\r\n").encode(),
        JOB.encode("utf-8-sig"),
        JOB.replace("\n", "\r\n").encode("utf-16"),
        f"\ufeff{JOB}".encode("utf-16-be"),
        f"---\n# note\n---\n{JOB}---\n...\n".encode(),
    ],
)
def test_ordinary_variants_read_alike(read, content):
    (task,) = read(content).tasks
    assert (task.name, task.envs, task.run) == ("café", {"LIST": '["é",2]'}, "echo é\necho two\n")


def test_anchors_and_merge_keys(read):
    (task,) = read("""
        _shared: &shared {A: one, B: two}
        envs:
          B: mine
          <<: *shared
    """).tasks
    assert task.envs == {"A": "one", "B": "mine"}


def test_all_errors_come_at_once_with_their_lines(read, refusal):
    message = refusal(
        read,
        """\
        name: a
        num_node: 2
        resources:
          cpus: lots
          job_recovery:
            max_restart_on_errors: 3
        run: [a, b]
        name: b
        file_mounts:
          /data/: data
        ---
        config:
          kubernetes:
            pod_confg: {}
        """,
    )
    assert message.splitlines() == [
        "job.yaml:2: num_node: unknown key; did you mean 'num_nodes'?",
        "job.yaml:4: resources.cpus: expected a number such as 4, 0.5 or 4+, not 'lots'",
        "job.yaml:6: resources.job_recovery.max_restart_on_errors: unknown key; "
        "did you mean 'max_restarts_on_errors'?",
        "job.yaml:7: run: expected text, not a list",
        "job.yaml:8: name: repeated key; the first is on line 1",
        "job.yaml:10: file_mounts./data/: remove the trailing '/'; "
        "to copy a file, give its full path on both sides",
        "job.yaml:14: config.kubernetes.pod_confg: unknown key; did you mean 'pod_config'?",
    ]


def explosion(levels):
    lines = [f"_{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, levels)]
    return "\n".join(["_0: &a0 x", *lines])


def alias_chain(levels):
    return "\n".join(["_0: &a0 x", *(f"_{n}: &a{n} [*a{n - 1}]" for n in range(1, levels))])


BAD_FILES = {
    "job.yaml: is empty": "# nothing\n---\n",
    "job.yaml:1: expected a map": "just words",
    "job.yaml:2: not valid YAML": "run: a\n  b: c",
    "indent with spaces": "envs:\n\tA: b",
    "a no-break space": "name:\xa0a\nrun: b",
    "remove the Markdown fence": "```yaml\nrun: b\n```",
    "a value that holds ': '": "run: echo loss: 3",
    "job.yaml:2: resources.cpu: unknown key": "resources:\n  cpu:\n",
    "is not UTF-8 or UTF-16 text": "name: café".encode("latin-1"),
    "larger than the limit of 1 MiB": "#" * (2**20 + 1),
    "job.yaml:1: nested more than 50 levels": "run: " + "[" * 200 + "]" * 200,
    "job.yaml:51: nested more than 50 levels": alias_chain(200),
    "job.yaml:7: too large": explosion(30),
    "job.yaml:2: too large": f"_a: &a {'x' * 900_000}\nrun: [{'*a,' * 9}]",
    "unknown YAML alias": "envs: &loop {A: *loop}",
    "unknown YAML tag": "run: !!python/name:os.getcwd",
    "a key must be text": "name: {{ template }}",
    "'<<' takes a map": "<<: 3",
    "run: contains a NUL": 'run: "a\\0b"',
}


@pytest.mark.parametrize("expected", BAD_FILES)
def test_bad_files_are_refused(read, refusal, expected):
    assert expected in refusal(read, BAD_FILES[expected])


def test_a_missing_file_is_named(refusal, tmp_path):
    assert refusal(read_job, Path("nowhere.yaml")).startswith("nowhere.yaml: cannot be read: No ")
    assert "Is a directory" in refusal(read_job, tmp_path)


@pytest.mark.parametrize(
    "secrets",
    ['{A: "hunter2}', "{A: *hunter2}", "{A: !hunter2 }", "[A=hunter2]", "{A:hunter2}", "hunter2"],
)
def test_errors_do_not_quote_secrets(read, refusal, secrets):
    assert "hunter2" not in refusal(read, f"secrets: {secrets}")
