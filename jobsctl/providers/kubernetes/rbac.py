"""The permissions that jobsctl needs, and asking a cluster which of them the user lacks."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass

from jobsctl.providers.kubernetes.api import Api


@dataclass(frozen=True)
class Need:
    resource: str
    verbs: tuple[str, ...]
    purpose: str = "to run jobs"
    cluster_wide: bool = False


# The WebSocket's handshake is a `get`. Newer servers demand `create` of it as well.
ESSENTIAL = (
    Need("pods", ("create", "get", "list", "watch", "delete")),
    Need("pods/portforward", ("get", "create")),
)
SECRETS = Need("secrets", ("create", "patch", "delete"), "to log in to a private registry")
SERVICES = Need("services", ("create", "patch", "delete"), "for `ports: loadbalancer`")
OPTIONAL = (
    Need("pods/log", ("get",), "for output printed while the controller is away"),
    Need("events", ("list",), "to say why a pod is slow to start"),
    Need(
        "nodes",
        ("get", "list"),
        "to find GPUs and spot nodes, and to recover soon from a vanished pod",
        cluster_wide=True,
    ),
    SECRETS,
    SERVICES,
)


async def lacking(api: Api, namespace: str, needs: Iterable[Need]) -> list[str]:
    """A sentence for each need that is not met."""
    answers = await asyncio.gather(*(_shortfall(api, namespace, need) for need in needs))
    return list(filter(None, answers))


async def _shortfall(api: Api, namespace: str, need: Need) -> str | None:
    resource, _, subresource = need.resource.partition("/")
    target = {"resource": resource, "subresource": subresource}
    if not need.cluster_wide:
        target["namespace"] = namespace

    async def allows(verb: str) -> bool:
        review = {"spec": {"resourceAttributes": target | {"verb": verb}}}
        path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        return bool((await api.call("POST", path, review))["status"]["allowed"])

    allowed = await asyncio.gather(*map(allows, need.verbs))
    denied = ", ".join(verb for verb, yes in zip(need.verbs, allowed, strict=True) if not yes)
    where = "" if need.cluster_wide else f" in the namespace {namespace}"
    return denied and f"you may not {denied} {need.resource}{where}, which is needed {need.purpose}"
