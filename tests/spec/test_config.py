"""Config files and flags, and how their layers merge."""

from pathlib import Path

import pytest
import yaml

from jobsctl.spec import (
    Accelerator,
    Config,
    JobSpec,
    Layers,
    Overrides,
    import_sky_config,
    load_config,
    load_job,
    read_config,
)

HOME = Path("home")


def test_a_missing_config_has_the_defaults(tmp_path):
    config = read_config(tmp_path / "missing.yaml")
    assert (config.jobs.unreachable_timeout, config.kubernetes.pod_config) == (900, {})
    assert config.settings() == frozenset()


def test_a_key_takes_each_of_its_forms(write):
    config = read_config(
        write("""
            allowed_clouds: [AWS, k8s]
            jobs: {unreachable_timeout: 2m}
            local: {memory: 512MB, gpus: A100:2}
            aws: {remote_identity: no_upload, security_group_name: [{"train-*": group}]}
            kubernetes:
              allowed_contexts: ALL
              pod_config: {spec: {hostNetwork: true, priority: 3, nodeName: "3"}}
            slurm: {sbatch_options: {time: 1:00:00}}
        """)
    )
    assert config.allowed_clouds == ("aws", "kubernetes")
    assert (config.jobs.unreachable_timeout, config.local.memory) == (120, 0.5)
    assert config.local.gpus == Accelerator("A100", 2)
    assert (config.aws.remote_identity, config.kubernetes.allowed_contexts) == ("NO_UPLOAD", "all")
    spec = {"hostNetwork": True, "priority": 3, "nodeName": "3"}
    assert config.kubernetes.pod_config == {"spec": spec}
    assert config.slurm.sbatch_options == {"time": "1:00:00"}
    assert {"allowed_clouds", "kubernetes.pod_config", "local.gpus"} < config.settings()
    assert Config.model_validate_json(config.model_dump_json()) == config


def test_each_layer_overrides_the_one_below(write, load):
    write("aws: {labels: {a: home, b: home, c: home, d: home}}", "home/config.yaml")
    write("aws: {labels: {b: project, c: project, d: project}}", ".sky.yaml")
    flags = [str(write("aws: {labels: {e: file}}", "more.yaml")), "aws.labels.d=flag"]
    (task,) = load("config: {aws: {labels: {c: job, d: job}}}", config=flags).tasks
    assert list(task.config.aws.labels.values()) == ["home", "project", "job", "flag", "file"]


def test_our_project_file_replaces_skypilots(write):
    write("allowed_clouds: [aws]", ".sky.yaml")
    write("local: {cpus: 1}", ".jobsctl.yaml")
    assert load_config(HOME).settings() == {"local.cpus"}


def test_a_pods_lists_are_merged():
    def config(container, tolerations):
        pod = {"spec": {"containers": [container], "tolerations": tolerations}}
        return Config(kubernetes={"pod_config": pod})

    a, b, new_b = ({"name": name, "value": value} for name, value in ("a1", "b1", "b2"))
    earlier = config({"env": [a, b], "args": ["x"]}, [{"key": "x"}])
    later = config({"env": [new_b], "args": ["y"]}, [{"key": "y"}])
    merged = earlier.merged(later)
    assert merged == config({"env": [a, new_b], "args": ["y"]}, [{"key": "x"}, {"key": "y"}])
    assert merged.merged(later) == merged


def test_what_is_about_the_installation_stays_out_of_jobs(write):
    write(
        """
        api_server: {endpoint: e, service_account_token: hunter2, requests_retention_hours: 5}
        admin_policy: a.B
        jobs: {controller: {resources: {cpus: 2, priority: 1}, high_availability: true}}
        """,
        "home/config.yaml",
    )
    write("api_server: {endpoint: elsewhere}", ".sky.yaml")
    warnings = []
    job = load_job(JobSpec(run="x"), Overrides(config=["db=hunter2"]), HOME, warnings.append)
    assert job.tasks[0].config.settings() == frozenset()
    assert warnings == [
        "`api_server.requests_retention_hours` has no effect",
        "`jobs.controller.high_availability` has no effect",
        "`jobs.controller.resources.priority` has no effect",
        "`api_server.endpoint` has no effect outside the home's config.yaml",
        "`db` has no effect",
    ]


def test_errors_name_the_config_file(write, load, refusal):
    write("jobs:\n  buket: s3://b", "home/config.yaml")
    expected = "home/config.yaml:2: jobs.buket: unknown key; did you mean 'bucket'?"
    assert refusal(load, "run: x") == expected


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        ("jobs.bucket=plain", "--config: jobs.bucket: expected a URL"),
        ("jobs.bucket=", "needs a value"),
        ("job.bucket=s3://b", "did you mean 'jobs'?"),
        ("allowed_clouds=[aws", "not valid YAML"),
        ("gone.yaml", "gone.yaml: cannot be read"),
    ],
)
def test_bad_flags(write, refusal, item, expected):
    assert expected in refusal(Layers.read, HOME, [item])


def test_skypilots_config_is_imported(write):
    source = write("""
        allowed_clouds: [aws]
        aws: {vpc_name: v, use_ssm: true, brand_new: 1}
        rbac: {default_role: user}
        api_server: {endpoint: e}
        jobs: {controller: {resources: {cpus: 2, infra: aws}, consolidation_mode: true}}
    """)
    text, left_out = import_sky_config(source, {"allowed_clouds", "aws.vpc_name"}.__contains__)
    assert yaml.safe_load(text) == {
        "allowed_clouds": ["aws"],
        "aws": {"vpc_name": "v"},
        "jobs": {"controller": {"resources": {"cpus": "2", "infra": "aws"}}},
    }
    assert left_out == [
        "aws.use_ssm",
        "aws.brand_new",
        "rbac",
        "api_server.endpoint",
        "jobs.controller.consolidation_mode",
    ]
