"""The JSON Schema accepts what the reader accepts."""

import pytest
import yaml
from jsonschema import Draft202012Validator

from jobsctl.spec import json_schema


@pytest.fixture(scope="module")
def validator():
    Draft202012Validator.check_schema(json_schema())
    return Draft202012Validator(json_schema())


@pytest.mark.parametrize(
    "document",
    [
        "{name: 3, envs: , _mine: 1, secrets: [secrets:A]}",
        "resources: {gpus: {T4: 1}, cpus: 2+, spot_recovery: failover, autostop: 1h, ports: 80}",
        "resources: {disk_tier: Best, any_of: [{image_id: null}]}",
        "file_mounts: {/a: x, /b: {name: n, mode: $MODE, _bucket_sub_path: p}}",
        "experimental: {config_overrides: {docker: {run_options: -it}}}",
        "config: {allowed_clouds: aws, hooks: [{run: x, events: down}]}",
        "job: {deadline: 30h, budget: 2}",
    ],
)
def test_accepts_what_the_reader_accepts(validator, read, document):
    assert read(document).tasks
    validator.validate(yaml.safe_load(document))


def test_accepts_a_header(validator):
    assert validator.is_valid({"name": "g", "execution": "parallel", "termination_delay": "1m"})


@pytest.mark.parametrize(
    "document", ["rum: x", "run: [a]", "num_nodes: 0", "resources: {disk_tier: fast}"]
)
def test_refuses_what_the_reader_refuses(validator, document):
    assert not validator.is_valid(yaml.safe_load(document))
