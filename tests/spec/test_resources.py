"""The forms of `resources`, and the candidates that they expand to."""

import pytest

from jobsctl.spec import Accelerator, Amount, Candidate


@pytest.fixture
def task(read):
    return lambda resources: read(f"resources: {{{resources}}}").tasks[0]


@pytest.mark.parametrize(
    ("resources", "field", "expected"),
    [
        ("cpus: 0.5", "cpus", Amount(0.5)),
        ("cpus: 4+", "cpus", Amount(4, at_least=True)),
        ("memory: 16G", "memory", Amount(16)),
        ("memory: 16 GiB", "memory", Amount(16)),
        ("memory: 512mb+", "memory", Amount(0.5, at_least=True)),
        ("memory: 4x", "memory", Amount(4, per_cpu=True)),
        ("gpus: A100-80GB", "accelerator", Accelerator("A100-80GB", 1)),
        ("gpus: 4090:2", "accelerator", Accelerator("4090", 2)),
        ("gpus: {T4: 0.5}", "accelerator", Accelerator("T4", 0.5)),
        ("gpus: NVIDIA:80GB+:4", "accelerator", Accelerator(None, 4, Amount(80, True), "nvidia")),
        ("gpus: tpu-v4-8", "cloud", "gcp"),
        ("gpus: tpu-v5p-slice", "cloud", "kubernetes"),
        ("disk_size: 1TB", "disk_size", 1024),
        ("disk_tier: Best", "disk_tier", "best"),
        ("local_disk: SSD", "local_disk", "ssd:100+"),
        ("local_disk: 500+", "local_disk", "nvme:500+"),
        ("ports: [22, '80, 443', 8000-8010]", "ports", ("22", "80", "443", "8000-8010")),
        ("labels: {version: 1.10, ok: true}", "labels", {"version": "1.10", "ok": "true"}),
        ("image_id: {us-east-1: ami-1}", "image_id", {"us-east-1": "ami-1"}),
        ("use_spot: Yes", "use_spot", True),
        ("use_spot: null", "use_spot", False),
        ("autostop: false", "autostop", False),
    ],
)
def test_normal_forms(task, resources, field, expected):
    (candidate,) = task(resources).candidates
    assert getattr(candidate, field) == expected
    assert Candidate.model_validate_json(candidate.model_dump_json()) == candidate


@pytest.mark.parametrize(
    ("resources", "place"),
    [
        ("", (None, None, None)),
        ("infra: AWS/US-East-1", ("aws", "us-east-1", None)),
        ("infra: gcp/*/us-east4-b", ("gcp", None, "us-east4-b")),
        ("infra: '*/us-east-1'", (None, "us-east-1", None)),
        ("infra: k8s/arn:eks/Main/x", ("kubernetes", "arn:eks/Main/x", None)),
        ("cloud: K8s", ("kubernetes", None, None)),
        ("cloud: mine, region: no, zone: 1", ("mine", "no", "1")),
    ],
)
def test_infra_gives_the_cloud_region_and_zone(task, resources, place):
    (candidate,) = task(resources).candidates
    assert (candidate.cloud, candidate.region, candidate.zone) == place


@pytest.mark.parametrize(
    ("autostop", "minutes"), [("true", 5), ("{down: true}", 5), ("1", 1), ("0", 0), ("2h", 120)]
)
def test_autostop_minutes(task, autostop, minutes):
    assert task(f"autostop: {autostop}").candidates[0].autostop.idle_minutes == minutes


@pytest.mark.parametrize(
    ("resources", "ordered"),
    [
        ("accelerators: [A100:1, L4:2]", True),
        ("accelerators: [A100: 1, L4: 2]", True),
        ("accelerators: {A100:1, L4:2}", False),
        ("accelerators: {A100, L4: 2}", False),
        ("ordered: [{gpus: A100}, {gpus: L4:2}]", True),
        ("any_of: [{gpus: A100}, {gpus: L4:2}, {gpus: A100:1}]", False),
    ],
)
def test_several_accelerators(task, resources, ordered):
    parsed = task(resources)
    assert [str(each.accelerator) for each in parsed.candidates] == ["A100:1", "L4:2"]
    assert parsed.ordered is ordered


def test_entries_inherit_replace_and_clear(task):
    first, second = task(
        "cpus: 2, image_id: i, labels: {a: 1}, "
        "any_of: [{infra: aws, cpus: 8, labels: {b: 2}}, {image_id: null}]"
    ).candidates
    assert (first.cpus, first.image_id, first.labels) == (Amount(8), "i", {"a": "1", "b": "2"})
    assert (second.cpus, second.image_id, second.labels) == (Amount(2), None, {"a": "1"})
    assert first.settings() == {"cloud", "cpus", "image_id", "labels"}
    assert second.settings() == {"cpus", "labels"}


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        ("", ("EAGER_NEXT_REGION", 0, ())),
        ("job_recovery: none", ("EAGER_NEXT_REGION", 0, ())),
        ("spot_recovery: failover", ("FAILOVER", 0, ())),
        ("job_recovery: {strategy: mine, recover_on_exit_codes: 3}", ("MINE", 0, (3,))),
        ("any_of: [{job_recovery: {max_restarts_on_errors: 2}}]", ("EAGER_NEXT_REGION", 2, ())),
    ],
)
def test_job_recovery_takes_each_of_its_forms(task, resources, expected):
    assert tuple(dict(task(resources).recovery).values()) == expected


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        ("cpus: 0", "must be more than 0"),
        ("memory: 16XB", "expected a size"),
        ("disk_size: 100+", "without '+'"),
        ("gpus: A100:2+", "the count of A100"),
        ("gpus: []", "names no accelerator"),
        ("gpus: T4, accelerators: T4", "repeats 'gpus'"),
        ("disk_tier: hihg", "did you mean 'high'?"),
        ("ports: 70000", "from 1 to 65535"),
        ("priority: 1001", "less than or equal to 1000"),
        ("infra: a/b/c/d", "expected CLOUD,"),
        ("cloud: aws/us-east-1", "a region goes in `infra"),
        ("infra: aws, any_of: [{region: r}]", "any_of[0]: infra cannot be mixed with region"),
        ("any_of: [{}], ordered: [{}]", "together with any_of"),
        ("any_of: [{any_of: []}]", "any_of[0].any_of: unknown key"),
        ("gpus: [T4, L4], any_of: [{}]", "give each its own entry"),
        ("gpus: {T4, L4}, ordered: [{}]", "give each its own entry"),
        ("any_of: [{job_recovery: failover}, {}]", "must be the same"),
        ("job_recovery: 3", "max_restarts_on_errors: 3"),
        ("job_recovery: {recover_on_exit_codes: [256]}", "less than or equal to 255"),
    ],
)
def test_invalid_resources_are_refused_with_their_cause(task, refusal, resources, expected):
    assert expected in refusal(task, resources)
