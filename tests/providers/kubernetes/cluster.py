"""A private namespace on the test cluster, where jobsctl has just the documented permissions."""

import asyncio
import json
import os
import re
import secrets
from contextlib import asynccontextmanager
from subprocess import PIPE

import yaml

from tests.harness import REPOSITORY, until

VARIABLE = "JOBSCTL_TEST_KUBECONFIG"
IMAGE = os.environ.get("JOBSCTL_TEST_IMAGE", "localhost/jobsctl/base:1")
CONTEXTS = ("main", "spare")  # both lead to the same namespace
GATED = {"schedulingGates": [{"name": "example.com/held"}]}  # a pod spec that waits, as for Kueue
_FAKE = "example.com/has-no-kubelet"
ON_ANY_NODE = {
    "tolerations": [
        {"key": key, "operator": "Exists"} for key in (_FAKE, "node.kubernetes.io/not-ready")
    ]
}
_RBAC = "rbac.authorization.k8s.io"


def documented_roles():
    page = (REPOSITORY / "docs" / "how-to" / "kubernetes.md").read_text()
    return list(yaml.safe_load_all(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]))


class Cluster:
    """One test's namespace. Its methods act as administrator; `kubeconfig` is for jobsctl."""

    def __init__(self, directory):
        self.namespace = f"jobsctl-test-{secrets.token_hex(4)}"
        self.kubeconfig = directory / "kubeconfig"
        self.endpoint = {}  # the kubeconfig's `cluster`
        self.user = {}
        self.owner = {}  # makes an object outside the namespace go with it

    def config(self, container=None, spec=None, **settings):
        """Config that sends jobs here. `container` and `spec` go into `pod_config`."""
        pod = {"spec": {"containers": [{"image": IMAGE, **(container or {})}], **(spec or {})}}
        return {"allowed_clouds": ["kubernetes"], "kubernetes": {"pod_config": pod, **settings}}

    async def kubectl(self, *arguments, body=None):
        process = await asyncio.create_subprocess_exec(
            *("kubectl", "--kubeconfig", os.environ[VARIABLE], "-n", self.namespace, *arguments),
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
        )
        output, errors = await process.communicate(json.dumps(body).encode() if body else b"")
        assert process.returncode == 0, errors.decode()
        return output.decode()

    async def get(self, *arguments):
        found = json.loads(await self.kubectl("get", *arguments, "-o", "json"))
        return found.get("items", found)

    async def create(self, *objects):
        body = {"apiVersion": "v1", "kind": "List", "items": objects}
        return json.loads(await self.kubectl("apply", "-o", "json", "-f", "-", body=body))

    async def pods(self):
        return [pod["metadata"]["name"] for pod in await self.get("pods")]

    async def pod_of(self, job, rank=0):
        nodes = (await job.info()).tasks[0].nodes
        return [node.id for node in nodes if node.rank == rank][-1].partition("/")[2]

    async def evict(self, pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        path = f"/api/v1/namespaces/{self.namespace}/pods/{pod}/eviction"
        await self.kubectl("create", "--raw", path, "-f", "-", body=eviction)

    async def touch(self, pod, path="/tmp/go"):
        await self.kubectl("exec", pod, "--", "touch", path)

    async def add_node(self, labels=None, taints=()):
        """A node with two GPUs and no kubelet. Only pods with the spec `ON_ANY_NODE` go there."""
        size = {"cpu": "8", "memory": "32Gi", "pods": "10", "nvidia.com/gpu": "2"}
        node = {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": self.namespace, "labels": labels, **self.owner},
            "spec": {"taints": [*taints, {"key": _FAKE, "effect": "NoSchedule"}]},
            "status": {"capacity": size, "allocatable": size},
        }
        await self.kubectl("create", "-f", "-", body=node)
        return self.namespace

    async def allow(self, but=None):
        """Grant the documented Role, without its rule for one resource."""
        role = documented_roles()[0]
        rules = [rule for rule in role["rules"] if but not in rule["resources"]]
        await self.create(role | {"rules": rules})

    def write_kubeconfig(self, namespace=None):
        context = {"cluster": "test", "user": "test", "namespace": namespace or self.namespace}
        content = {
            "current-context": CONTEXTS[0],
            "contexts": [{"name": name, "context": dict(context)} for name in CONTEXTS],
            "clusters": [{"name": "test", "cluster": self.endpoint}],
            "users": [{"name": "test", "user": self.user}],
        }
        self.kubeconfig.write_text(yaml.safe_dump(content))

    async def _set_up(self):
        name = self.namespace
        made = json.loads(await self.kubectl("create", "namespace", name, "-o", "json"))
        owner = {"apiVersion": "v1", "kind": "Namespace", "name": name}
        self.owner = {"ownerReferences": [owner | {"uid": made["metadata"]["uid"]}]}
        objects = [{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "user"}}]
        for role in documented_roles():
            if role["kind"] == "ClusterRole":
                role["metadata"] = {"name": name, **self.owner}
            binding = {
                "apiVersion": f"{_RBAC}/v1",
                "kind": f"{role['kind']}Binding",
                "metadata": role["metadata"],
                "roleRef": {
                    "apiGroup": _RBAC,
                    "kind": role["kind"],
                    "name": role["metadata"]["name"],
                },
                "subjects": [{"kind": "ServiceAccount", "name": "user", "namespace": name}],
            }
            objects += [role, binding]
        await self.create(*objects)
        token, view, _ = await asyncio.gather(
            self.kubectl("create", "token", "user"),
            self.kubectl("config", "view", "--flatten", "--minify", "-o", "json"),
            until(lambda: self.kubectl("get", "serviceaccount/default", "--ignore-not-found")),
        )
        self.endpoint = json.loads(view)["clusters"][0]["cluster"]
        self.user = {"token": token.strip()}
        self.write_kubeconfig()


@asynccontextmanager
async def open_cluster(directory):
    cluster = Cluster(directory)
    try:
        await cluster._set_up()
        yield cluster
    finally:
        await cluster.kubectl(
            "delete", "node,namespace", cluster.namespace, "--wait=false", "--ignore-not-found"
        )
