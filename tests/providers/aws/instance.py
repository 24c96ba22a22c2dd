"""One instance of the fake EC2: its record in moto, its test host and its metadata service."""

import json
import time

from moto.ec2.models.instances import StateReason
from werkzeug import Request, Response

from tests.providers.vm.serving import Server

METADATA_PORT = 8169
METADATA_URL = f"http://127.0.0.1:{METADATA_PORT}"
_TOKEN = "a-metadata-token"


class Instance:
    """One fake EC2 instance."""

    def __init__(self, aws, record, call):
        self.id = record.id
        self.zone = record.placement.zone
        self.request = call.fields  # of its RunInstances call, flattened as on the wire
        self.host = None
        self.hidden_reads = aws.stale_reads
        self.is_impaired = False
        self.metadata = {}  # by path under /latest/meta-data/
        self._aws = aws
        self._record = record
        self._metadata_server = None

    @property
    def state(self):
        return self._record.state

    @property
    def is_stopped(self):
        return self.state == "stopped"

    def give_notice(self, seconds=120):
        """Post a spot interruption notice. The test calls `preempt` afterwards."""
        moment = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + seconds))
        self.metadata["spot/instance-action"] = json.dumps({"action": "terminate", "time": moment})

    def recommend_rebalance(self):
        self.metadata["events/recommendations/rebalance"] = '{"noticeTime": "2026-01-01T00:00:00Z"}'

    def preempt(self):
        self.end("Server.SpotInstanceTermination")

    def end(self, reason, keep_disk=False):
        if self.host:
            self.host.cut_power() if keep_disk else self.host.remove()
        with self._aws.lock:
            if self.state != "terminated":
                self._record.stop() if keep_disk else self._record.terminate()
                self._record.state_reason = StateReason(reason, reason)

    def power_on(self, network, script, number):
        self._metadata_server = Server(Request.application(self._answer_metadata))
        environment = (
            f"AWS_ENDPOINT_URL={self._aws.url}\nAWS_EC2_METADATA_SERVICE_ENDPOINT={METADATA_URL}\n"
        )
        self.host = network.add(
            script,
            files={"/etc/environment": environment, **self._aws.image_files},
            reaches={
                **self._aws.components,
                self._aws.port: self._aws.port,
                METADATA_PORT: self._metadata_server.port,
            },
            number=number,
        )
        keeps_disk = self.request["InstanceInitiatedShutdownBehavior"] == "stop"
        self.host.on_power_off = lambda: self.end("Client.InstanceInitiatedShutdown", keeps_disk)
        self.host.boot()

    def close(self):
        if self._metadata_server:
            self._metadata_server.close()

    def _answer_metadata(self, request):
        if (request.method, request.path) == ("PUT", "/latest/api/token"):
            lifetime = "X-aws-ec2-metadata-token-ttl-seconds"
            return Response(_TOKEN, headers={lifetime: request.headers[lifetime]})
        if request.headers.get("X-aws-ec2-metadata-token") != _TOKEN:
            return Response(status=401)
        known = dict(self.metadata)
        if any(name.startswith("IamInstanceProfile.") for name in self.request):
            keys = dict.fromkeys(("AccessKeyId", "SecretAccessKey", "Token"), "of-the-role")
            known["iam/security-credentials"] = "role"
            known["iam/security-credentials/role"] = json.dumps(
                {"Code": "Success", "Expiration": "2100-01-01T00:00:00Z", **keys}
            )
        answer = known.get(request.path.removeprefix("/latest/meta-data/").rstrip("/"))
        return Response(answer) if answer else Response(status=404)
