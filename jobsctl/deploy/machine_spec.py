"""Turns `jobs.controller` in the config into the controller's VM and its options."""

from pydantic import ValidationError

from jobsctl.deploy.installer import build_bundle
from jobsctl.providers.vm.config import VmCloudConfig
from jobsctl.spec import Config, Overrides, SpecError, TaskSpec
from jobsctl.spec.base.errors import problems_of
from jobsctl.spec.load.overrides import apply_overrides
from jobsctl.spec.yaml.writer import write_yaml

_DEFAULT_RESOURCES = {"cpus": "2+", "memory": "4+", "disk_size": 64}


def controller_task(config: Config, infra: str | None, identity: str | None, port: int) -> TaskSpec:
    """Describe the VM as a task. It gets `identity`, never that of jobs' nodes."""
    wanted = config.jobs.controller
    resources = wanted.resources.written()
    if "instance_type" not in resources:
        resources = _DEFAULT_RESOURCES | resources
    # So that a power-off keeps the disk, unless the config says otherwise.
    autostop = {"down": bool(wanted.autostop and wanted.autostop.down)}
    data = {"resources": resources | {"ports": port, "autostop": autostop}}
    apply_overrides({"tasks": [data]}, Overrides("controller", resources={"infra": infra}))
    try:
        task = TaskSpec.model_validate(data)
    except ValidationError as error:
        raise SpecError(problems_of(error)) from None
    sections = {
        cloud: section.model_copy(update={"remote_identity": identity})
        for cloud, section in config
        if isinstance(section, VmCloudConfig)
    }
    return task.model_copy(update={"config": config.model_copy(update=sections)})


def controller_bundle(config: Config, port: int) -> bytes:
    """Build the bundle for a controller that has this config."""
    options = ["--listen", f"0.0.0.0:{port}", "--self-signed"]
    if autostop := config.jobs.controller.autostop:
        options += ["--exit-when-idle", str(max(autostop.idle_minutes, 1))]
    settings = {key: value for key, value in config.written().items() if key != "api_server"}
    return build_bundle(write_yaml([settings]), options)
