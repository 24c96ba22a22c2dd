"""A VM's managed identity, and how the VM uses it to stop its own bill.

Azure bills a VM in full after its guest has powered off. Only a call to the API ends that.
"""

import asyncio
import logging
import shlex
import uuid

from jobsctl.providers.azure.api import AUDIENCE, Api, root, url_of
from jobsctl.providers.azure.config import AzureConfig
from jobsctl.providers.errors import CapacityError, PermanentError, RefusedError
from jobsctl.providers.vm.api import Json
from jobsctl.providers.vm.boot import DIRECTORY
from jobsctl.providers.vm.settings import NO_IDENTITY, by_glob
from jobsctl.spec import TaskSpec

log = logging.getLogger(__name__)

_AUTHORIZATION = "providers/Microsoft.Authorization"
_VIRTUAL_MACHINE_CONTRIBUTOR = "9980e02c-c2be-4d73-94e8-173b1dc7cf3c"
_NEWNESS_PAUSES = (0.2, 1, 2, 4)
# cloud-init is written in Python, so every image has that. A new role takes minutes to count.
_RELEASE = """#!/usr/bin/env python3
import json, time
from urllib.request import ProxyHandler, Request, build_opener, urlopen
for _ in range(20):
    try:
        ask = Request({token_url!r}, headers={{"Metadata": "true"}})
        token = json.load(build_opener(ProxyHandler({{}})).open(ask, timeout=30))["access_token"]
        headers = {{"Authorization": "Bearer " + token}}
        urlopen(Request({url!r}, b"", headers, method={method!r}), timeout=30)
        break
    except OSError as error:
        print("cannot release the VM:", error, flush=True)
        time.sleep(30)
"""


def named_identity(task: TaskSpec) -> str | None:
    name = by_glob(AzureConfig.of(task.config).remote_identity, task)
    return None if name in (*NO_IDENTITY, "SERVICE_ACCOUNT") else name


def check_identity(task: TaskSpec) -> None:
    name = named_identity(task)
    if name and not name.startswith("/") and not AzureConfig.of(task.config).resource_group_vm:
        raise PermanentError(
            f"give the whole id of the identity {name}, or its group as `azure.resource_group_vm`"
        )


def identity_for(task: TaskSpec, group: str) -> Json | None:
    """Never two: programs on the VM would have to say which they mean."""
    if not (name := named_identity(task)):
        is_unwanted = by_glob(AzureConfig.of(task.config).remote_identity, task) in (
            "NO_UPLOAD",
            "NONE",
        )
        return None if is_unwanted else {"type": "SystemAssigned"}
    if not name.startswith("/"):
        name = f"{group}/providers/Microsoft.ManagedIdentity/userAssignedIdentities/{name}"
    return {"type": "UserAssigned", "userAssignedIdentities": {name: {}}}


def with_release(script: str, id: str, keeps_disk: bool, metadata_url: str) -> str:
    """Have the boot script leave the program that the machine runs before it powers off."""
    token_path = f"/metadata/identity/oauth2/token?api-version=2018-02-01&resource={AUDIENCE}/"
    release = _RELEASE.format(
        token_url=metadata_url + token_path,
        url=url_of(f"{id}/deallocate" if keeps_disk else id),
        method="POST" if keeps_disk else "DELETE",
    )
    interpreter, _, rest = script.partition("\n")
    file = f"{DIRECTORY}/release"
    install = f"mkdir -p {DIRECTORY}; printf %s {shlex.quote(release)} >{file}; chmod +x {file}"
    return f"{interpreter}\n{install}\n{rest}"


async def allow_release(api: Api, id: str) -> None:
    """Give a VM's identity a role on that VM alone. It can be repeated."""
    try:
        identity = (await _read_new(api, id)).get("identity") or {}
        holder = next(iter(identity.get("userAssignedIdentities", {}).values()), identity)
        if not (principal := holder.get("principalId")):
            return
        role = f"{root()}/{_AUTHORIZATION}/roleDefinitions/{_VIRTUAL_MACHINE_CONTRIBUTOR}"
        name = uuid.uuid5(uuid.NAMESPACE_URL, f"{id}/{principal}")
        # With its type given, a principal may be newer than the directory's replicas.
        grant = {
            "roleDefinitionId": role,
            "principalId": principal,
            "principalType": "ServicePrincipal",
        }
        await api.put(f"{id}/{_AUTHORIZATION}/roleAssignments/{name}", {"properties": grant})
    except RefusedError as error:
        log.warning("%s will be billed until a controller deletes it: %s", id, error)


async def _read_new(api: Api, id: str) -> Json:
    for pause in _NEWNESS_PAUSES:
        if vm := await api.get(id):
            return vm
        await asyncio.sleep(pause)
    raise CapacityError("the VM is not found")
