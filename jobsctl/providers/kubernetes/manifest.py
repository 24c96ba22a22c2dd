"""The objects of one node: its pod, and the Secret or Service that goes with it."""

import base64
import json
import zlib
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from jobsctl.agent.options import Options
from jobsctl.providers.bundle import agent_zip
from jobsctl.providers.kubernetes.api import Json

AGENT_DIRECTORY = "/.jobsctl"
BANNER = "jobsctl: the job's output follows"  # a log without this line has been rotated
REGISTRY_PASSWORD = "SKYPILOT_DOCKER_PASSWORD"
_SERVER = "SKYPILOT_DOCKER_SERVER"
# The agent kills the job this long before the kubelet would, to leave its report.
_REPORTING_SECONDS = 2


@dataclass
class PodTemplate:
    """The stored request of a launch. Names, secrets and the bulky agent are added when sent."""

    namespace: str
    job_id: int
    task_index: int
    pod: Json
    metadata: Json  # for the other objects
    service_ports: list[int]
    login: dict[str, str]  # the SKYPILOT_DOCKER_* that are among the job's `envs`
    needs_login: bool

    def objects(
        self, name: str, token_fingerprint: str, secrets: dict[str, str]
    ) -> tuple[Json, list[Json]]:
        pod, companions = self._pod(name, token_fingerprint), []
        if self.needs_login:
            pod["spec"]["imagePullSecrets"].append({"name": name})
            companions.append(_pull_secret(self.login | secrets))
            container = pod["spec"]["containers"][0]
            container["image"] = _on_server(container["image"], (self.login | secrets)[_SERVER])
        if self.service_ports:
            pod["metadata"]["labels"]["jobsctl/pod"] = name
            ports = [{"name": f"port-{port}", "port": port} for port in self.service_ports]
            spec = {"type": "LoadBalancer", "selector": {"jobsctl/pod": name}, "ports": ports}
            companions.append({"kind": "Service", "spec": spec})
        common = {"apiVersion": "v1", "metadata": self.metadata | {"name": name}}
        return pod, [common | companion for companion in companions]

    def _pod(self, name: str, token_fingerprint: str) -> Json:
        pod = deepcopy(self.pod)
        pod["metadata"]["name"] = name
        options = Options(
            AGENT_DIRECTORY,
            token_fingerprint,
            address="$(JOBSCTL_POD_IP)",  # the kubelet fills it in
            port=agent_port(name),
            echo_output=True,
            report_path="/dev/termination-log",
            notice_seconds=max(
                1, pod["spec"]["terminationGracePeriodSeconds"] - _REPORTING_SECONDS
            ),
        )
        container = pod["spec"]["containers"][0]
        script = files(__package__).joinpath("boot.sh").read_text()
        arguments = [AGENT_DIRECTORY, options.to_argument(), BANNER]
        # On the command line, the script would match a job's `pkill -f python`.
        container["command"] = ["sh", "-c", 'eval "$JOBSCTL_BOOT"', "sh", *arguments]
        container["env"].append({"name": "JOBSCTL_BOOT", "value": script})
        container["env"].append({"name": "JOBSCTL_AGENT", "value": packed_agent()})
        return pod


def agent_port(pod_name: str) -> int:
    """Above the ports that Linux hands out. It varies, for pods that share a host's network."""
    return 61000 + zlib.crc32(pod_name.encode()) % 4000


def _on_server(image: str, server: str) -> str:
    """An image that names no registry is on the one that the job logs in to."""
    first, slash, _ = image.partition("/")
    if slash and ("." in first or ":" in first or first == "localhost"):
        return image
    return f"{server.rpartition('://')[2].rstrip('/')}/{image}"


def _pull_secret(variables: dict[str, str]) -> Json:
    pair = f"{variables['SKYPILOT_DOCKER_USERNAME']}:{variables[REGISTRY_PASSWORD]}"
    logins = {"auths": {variables[_SERVER]: {"auth": _base64(pair.encode())}}}
    return {
        "kind": "Secret",
        "type": "kubernetes.io/dockerconfigjson",
        "data": {".dockerconfigjson": _base64(json.dumps(logins).encode())},
    }


@cache
def packed_agent() -> str:
    """Compressed as a whole, it is a quarter smaller than file by file."""
    return _base64(zlib.compress(agent_zip(deflated=False), 9))


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
