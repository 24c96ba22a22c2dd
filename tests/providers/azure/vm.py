"""One VM of the fake Azure: its resources, its test host and its metadata service."""

import base64
import json
import time
import uuid
from email.utils import formatdate

from werkzeug import Request, Response

from tests.providers.azure.sdk import checked_reply
from tests.providers.vm.serving import Server

METADATA_PORT = 8170
METADATA_URL = f"http://127.0.0.1:{METADATA_PORT}"


class Vm:
    """One fake Azure VM."""

    def __init__(self, azure, id, request):
        self.id = id
        self.name = id.rpartition("/")[2]
        self.region = request["location"]
        self.request = request
        self.script = base64.b64decode(request["properties"]["osProfile"]["customData"]).decode()
        self.operation = "succeeded"  # as in "creating" or "failed/AllocationFailed"
        self.power = "running"
        self.exists = True
        self.hidden_reads = azure.stale_reads
        self.principal = str(uuid.uuid4())
        self.host = None
        self.events = []
        self._azure = azure
        self._metadata_server = None
        (interface,) = request["properties"]["networkProfile"]["networkInterfaceConfigurations"]
        self.interface = interface["properties"]
        self.addressing = self.interface["ipConfigurations"][0]["properties"]
        network = f"{id.partition('/providers/')[0]}/providers/microsoft.network"
        self._interface_id = f"{network}/networkinterfaces/{self.name}-nic"
        self._address_id = f"{network}/publicipaddresses/{self.name}-ip"

    @property
    def is_stopped(self):
        return self.power == "deallocated"  # "stopped" is still billed

    def give_notice(self, seconds=30, kind="Preempt"):
        """Schedule an event. The test calls `preempt` afterwards."""
        event = {"EventType": kind, "EventStatus": "Scheduled", "Resources": [self.name]}
        self.events.append(event | {"NotBefore": formatdate(time.time() + seconds, usegmt=True)})

    def preempt(self):
        if self.request["properties"].get("evictionPolicy") == "Delete":
            self.delete()
        else:
            self.stop("deallocated")

    def stop(self, power):
        if self.host:
            self.host.cut_power()
        self.power = power

    def start(self):
        if self.host and not self.host.is_on:
            self.host.boot()
        self.power = "running"

    def delete(self):
        """What was not asked to go with the VM stays, as on Azure."""
        if self.host:
            self.host.remove()
        parts = {
            "disk": self.request["properties"]["storageProfile"]["osDisk"],
            "interface": self.interface,
        }
        if public := self.addressing.get("publicIPAddressConfiguration"):
            parts["address"] = public.get("properties", {})
        kept = [name for name, part in parts.items() if part.get("deleteOption") != "Delete"]
        self._azure.leftovers += [f"the {name} of {self.name}" for name in kept]
        self.exists = False

    def power_on(self, network):
        self._metadata_server = Server(Request.application(self._answer_metadata))
        azure = self._azure
        reaches = {azure.port: azure.port, METADATA_PORT: self._metadata_server.port}
        self.host = network.add(
            self.script, files=azure.image_files, reaches=azure.components | reaches
        )
        self.host.on_power_off = self._on_power_off
        self.host.boot()

    def close(self):
        if self._metadata_server:
            self._metadata_server.close()

    def view(self, with_status):
        properties = {
            "provisioningState": self.operation.partition("/")[0].title(),
            "networkProfile": {"networkInterfaces": [{"id": self._interface_id}]},
        }
        if with_status:
            statuses = [
                {"code": f"ProvisioningState/{self.operation}", "message": "a test failure"}
            ]
            statuses += [{"code": f"PowerState/{self.power}"}] if self.power else []
            properties["instanceView"] = {"statuses": statuses}
        *subscription, group, rest = self.id.split("/", 5)
        view = {
            "id": "/".join([*subscription, group.upper(), rest]),
            "location": self.region,
            "tags": self.request["tags"],
            "properties": properties,
        }
        if identity := self.request.get("identity"):
            holder = {"principalId": self.principal}
            named = dict.fromkeys(identity.get("userAssignedIdentities", ()), holder)
            view["identity"] = identity | ({"userAssignedIdentities": named} if named else holder)
        return checked_reply("compute", "VirtualMachine", view)

    def network_resources(self):
        """Its interface and address. A VM with no host has none, so nothing connects to it."""
        own = {"privateIPAddress": self.host.private_address} if self.host else {}
        address = {"ipAddress": self.host.public_address} if self.host else {}
        if self.host and "publicIPAddressConfiguration" in self.addressing:
            own["publicIPAddress"] = {"id": self._address_id}
        interface = {"properties": {"ipConfigurations": [{"properties": own}]}}
        return {
            self._interface_id: checked_reply("network", "NetworkInterface", interface),
            self._address_id: checked_reply("network", "PublicIPAddress", {"properties": address}),
        }

    def _on_power_off(self):
        if self.power == "running":
            self.power = "stopped"  # and still billed

    def _answer_metadata(self, request):
        if request.headers.get("Metadata") != "true" or "api-version" not in request.args:
            return Response(status=400)
        if request.path == "/metadata/scheduledevents":
            return Response(json.dumps({"DocumentIncarnation": 1, "Events": self.events}))
        if request.path == "/metadata/identity/oauth2/token" and "identity" in self.request:
            return Response(json.dumps({"access_token": self.principal}))
        return Response(status=404)
