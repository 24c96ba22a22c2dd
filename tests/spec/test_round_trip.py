"""A job that is written out reads back unchanged."""

from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jobsctl.spec import JobSpec, Overrides, load_job
from jobsctl.spec.yaml.writer import write_yaml

seeded = settings(
    max_examples=80,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

AWKWARD = ["010", "3.10", "no", "null", "~", "<<", "---", "a: b", " x ", "a\n\n", "\r\n", "\x85"]
texts = st.sampled_from(AWKWARD) | st.text(
    st.characters(codec="utf-8", exclude_characters="\0"), min_size=1
)
variable_names = st.sampled_from(["A", "b_2", "ON", "null", "_"])
numbers = st.integers(1, 10**6) | st.floats(1e-6, 1e6)
free_form = st.recursive(
    st.none() | st.booleans() | numbers | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=4,
)


def some_of(**fields):
    return st.fixed_dictionaries({}, optional=fields)


def one_of(*values):
    return st.sampled_from(values)


machine = {
    "infra": one_of("aws", "K8s/a/b", "gcp/*/z", None),
    "cpus": numbers | one_of("4+"),
    "memory": numbers | one_of("1KB+", "4x", "1TiB"),
    "accelerators": one_of("T4", {"L4": 0.5}, "amd:80GB+:2", None),
    "labels": st.dictionaries(texts, texts, max_size=2),
    "ports": one_of(80, "1-2,3", []),
    "autostop": one_of(True, False, "1h", {"down": True}),
    "use_spot": st.booleans(),
}
tasks = some_of(
    name=texts,
    run=texts,
    envs=st.dictionaries(variable_names, texts | st.none(), max_size=2),
    secrets=st.dictionaries(variable_names, st.none(), max_size=2),
    file_mounts=some_of(data=texts.map("{}.".format), out=st.fixed_dictionaries({"name": texts})),
    resources=some_of(**machine, any_of=st.lists(some_of(**machine), max_size=2))
    | some_of(accelerators=one_of(["T4", "L4"], {"T4", "L4"}), job_recovery=one_of("failover")),
    job=some_of(max_duration=numbers, deadline=one_of("30h", "2030-01-02T03:04:05+02:00")),
    config=some_of(kubernetes=some_of(pod_config=st.dictionaries(texts, free_form, max_size=2))),
)


def as_file(job):
    header = job.model_dump(mode="json")
    tasks = header.pop("tasks")
    return write_yaml([header or {"name": None}, *tasks]).encode()


@seeded
@given(name=st.none() | texts, tasks=st.lists(tasks, min_size=1, max_size=3))
def test_a_job_written_out_and_read_again_is_the_same(read, name, tasks):
    job = JobSpec(name=name, tasks=tasks)
    assert read(as_file(job)) == job
    assert JobSpec.model_validate_json(job.model_dump_json()) == job


@seeded
@given(text=texts)
def test_any_text_reaches_the_job_unchanged(write, text):
    path = write(as_file(JobSpec(name=text, envs={"A": text}, file_mounts={"/${B}x": "."})))
    loaded = load_job(path, Overrides(env=[f"B={text}"], secret=[f"C={text}"]), Path("home"))
    (task,) = JobSpec.model_validate_json(loaded.model_dump_json()).tasks
    assert (task.name, task.envs) == (text, {"A": text, "B": text})
    assert list(task.file_mounts) == [f"/{text}x"]
    assert loaded.tasks[0].secret_values() == {"C": text}
