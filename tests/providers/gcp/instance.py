"""One VM of the fake Compute Engine: its record, its test host and its metadata service."""

from werkzeug import Request, Response

from tests.providers.gcp.catalog import LINK
from tests.providers.vm.serving import Server

METADATA_PORT = 8170
METADATA_URL = f"http://127.0.0.1:{METADATA_PORT}"


class Instance:
    """One fake Compute Engine VM."""

    def __init__(self, gcp, project, zone, request):
        self.name, self.zone, self.request = request["name"], zone, request
        self.link = f"{LINK}projects/{project}/zones/{zone}/instances/{self.name}"
        self.status = "PENDING"  # None once it is deleted
        self.host = None
        self._gcp = gcp
        self._has_notice = False
        self._metadata_server = None

    @property
    def is_stopped(self):
        return self.status == "TERMINATED"

    def record(self):
        interface = dict(self.request["networkInterfaces"][0])
        if self.host and self.host.is_on:
            interface["networkIP"] = self.host.private_address
            if "accessConfigs" in interface:
                interface["accessConfigs"] = [{"natIP": self.host.public_address}]
        own = {"selfLink": self.link, "status": self.status, "networkInterfaces": [interface]}
        return self.request | own

    def give_notice(self):
        """The test calls `preempt` afterwards."""
        self._has_notice = True

    def preempt(self):
        deletes = self.request["scheduling"].get("instanceTerminationAction") == "DELETE"
        self.end("compute.instances.preempted", keep_disk=not deletes)

    def end(self, operation_type, keep_disk=False):
        if self.host:
            self.host.cut_power() if keep_disk else self.host.remove()
        if self.status:
            self._gcp.operation(self.link, operation_type)
            self.status = "TERMINATED" if keep_disk else None

    def power_on(self):
        if self._gcp.network and not self.host:
            self._metadata_server = Server(Request.application(self._answer_metadata))
            metadata = {item["key"]: item["value"] for item in self.request["metadata"]["items"]}
            reaches = {**self._gcp.components, METADATA_PORT: self._metadata_server.port}
            self.host = self._gcp.network.add(metadata["startup-script"], reaches=reaches)
            self.host.on_power_off = lambda: self.end("compute.instances.guestTerminate", True)
        if self.host:
            self.host.boot()
        self.status = "RUNNING"

    def close(self):
        if self._metadata_server:
            self._metadata_server.close()

    def _answer_metadata(self, request):
        if request.headers.get("Metadata-Flavor") != "Google":
            return Response(status=403)
        if request.path != "/computeMetadata/v1/instance/preempted":
            return Response(status=404)
        return Response("TRUE" if self._has_notice else "FALSE")
