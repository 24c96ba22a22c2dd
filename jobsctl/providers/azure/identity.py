"""A VM's managed identity, which it uses to deallocate or delete itself.

Azure bills a VM in full after its OS has powered off. Only a call to the API ends that.
"""

import logging
import shlex
import uuid

from jobsctl.aio.retry import retry
from jobsctl.providers.azure.api import AUDIENCE, Api, subscription_path, url_of
from jobsctl.providers.azure.config import AzureConfig
from jobsctl.providers.common.sdk import Json
from jobsctl.providers.errors import PermanentError, RefusedError
from jobsctl.providers.vm.api import NotFoundError
from jobsctl.providers.vm.boot_script import DIRECTORY
from jobsctl.providers.vm.settings import NO_IDENTITY, for_task
from jobsctl.spec import TaskSpec

log = logging.getLogger(__name__)

_AUTHORIZATION = "providers/Microsoft.Authorization"
_VIRTUAL_MACHINE_CONTRIBUTOR = "9980e02c-c2be-4d73-94e8-173b1dc7cf3c"
# cloud-init is written in Python, so every image has that. A new role takes minutes to apply.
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
    """The user-assigned identity that `remote_identity` names, if it does."""
    name = for_task(AzureConfig.of(task.config).remote_identity, task)
    return None if name in (*NO_IDENTITY, "SERVICE_ACCOUNT") else name


def check_identity(task: TaskSpec) -> None:
    name = named_identity(task)
    if name and not name.startswith("/") and not AzureConfig.of(task.config).resource_group_vm:
        raise PermanentError(
            f"give the whole id of the identity {name}, or its group as `azure.resource_group_vm`"
        )


def identity_for(task: TaskSpec, group: str) -> Json | None:
    """Build the VM's `identity`. It has one at most, so that programs need not choose."""
    if not (name := named_identity(task)):
        setting = for_task(AzureConfig.of(task.config).remote_identity, task)
        return None if setting in ("NO_UPLOAD", "NONE") else {"type": "SystemAssigned"}
    if not name.startswith("/"):
        name = f"{group}/providers/Microsoft.ManagedIdentity/userAssignedIdentities/{name}"
    return {"type": "UserAssigned", "userAssignedIdentities": {name: {}}}


def with_release(script: str, id: str, keeps_disk: bool, metadata_url: str) -> str:
    """Make the boot script install `release`, which the VM runs before it powers off."""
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
    """Give a VM's identity a role on that VM alone. This is idempotent."""

    async def read_identity() -> Json:
        if not (vm := await api.get(id)):  # a new VM may not be visible at once
            raise NotFoundError("the VM is not found")
        return vm.get("identity") or {}

    try:
        identity = await retry(read_identity, _is_not_found, tries=5, initial=0.25, maximum=2)
        holder = next(iter(identity.get("userAssignedIdentities", {}).values()), identity)
        if not (principal := holder.get("principalId")):
            return
        role = (
            f"{subscription_path()}/{_AUTHORIZATION}/roleDefinitions/{_VIRTUAL_MACHINE_CONTRIBUTOR}"
        )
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


def _is_not_found(error: BaseException) -> bool:
    return isinstance(error, NotFoundError)
