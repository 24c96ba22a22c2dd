"""What was last seen of a pod, for how long it has been so, and what that means."""

import re
from dataclasses import dataclass

from jobsctl.machines import RefusalKind
from jobsctl.providers.base import Condition, MachineState
from jobsctl.providers.kubernetes.pod import Phase, Pod

START_SECONDS = 1800  # for volumes, and images of tens of gigabytes
# A kubelet's own delay in killing a pod and saying so.
_KILL_SECONDS = 10
# A node still counts as ready for up to 50 seconds after its last heartbeat.
_HEARTBEAT_SECONDS = 60
_HOPELESS = re.compile(
    "^InvalidImageName|^ErrImageNeverPull"
    "|^(ErrImagePull|ImagePullBackOff).*(: not found|manifest unknown|access denied|unauthorized)",
    re.IGNORECASE,
)
# Nobody dialled the agent; it was killed; it was told to stop; its node restarted.
_BLAMELESS_EXITS = (None, 0, 137, 143, 255)


@dataclass
class PodStatus:
    """Times are on the event loop's clock, so a cluster's own may be off."""

    pod: Pod
    phase_since: float
    leaving_since: float | None = None
    troubled_since: float | None = None  # leaving, or out of touch
    absent: bool = False  # the API server has said that there is no such pod
    doubted: bool = False  # ask again before relying on it

    def update(self, pod: Pod, now: float, absent: bool = False) -> None:
        if pod.phase is not self.pod.phase:
            self.phase_since = now
        self.pod = pod
        self.absent |= absent
        leaving = self.absent or pod.disruption
        self.leaving_since = (self.leaving_since or now) if leaving else None
        self.troubled_since = (self.troubled_since or now) if leaving or pod.out_of_touch else None

    @property
    def has_stopped(self) -> bool:
        """Absence alone is no proof: a forced deletion does not wait for the processes."""
        return self.pod.phase is Phase.STOPPED or (self.absent and not self.pod.node)

    def is_overdue(self, now: float) -> bool:
        return _elapsed(self.leaving_since, now) > self.pod.grace + _KILL_SECONDS

    def a_ready_node_has_killed_it(self, now: float) -> bool:
        return self.is_overdue(now) and _elapsed(self.leaving_since, now) > _HEARTBEAT_SECONDS

    def patience_left(self, now: float) -> float:
        return self.pod.terms.unreachable_seconds - _elapsed(self.troubled_since, now)

    def state(self, now: float) -> MachineState:
        pod = self.pod
        if self.has_stopped:
            return self._ending()
        if self.leaving_since:
            seconds_left = max(0, pod.grace - _elapsed(self.leaving_since, now))
            return MachineState(Condition.DOOMED, self._why_taken(), seconds_left)
        if pod.phase is not Phase.RUNNING:
            return self._waiting(now - self.phase_since)
        if pod.out_of_touch:
            return MachineState(Condition.UNHEALTHY, f"the node {pod.node} is not ready")
        return MachineState(Condition.RUNNING)

    def _waiting(self, seconds: float) -> MachineState:
        pod = self.pod
        if _HOPELESS.search(pod.cause):
            return MachineState(Condition.DOOMED, pod.cause, refusal=RefusalKind.PERMANENT)
        limits = {Phase.QUEUED: pod.terms.queue_seconds, Phase.STARTING: START_SECONDS}
        limit = limits.get(pod.phase, pod.terms.provision_seconds)
        if pod.phase is Phase.UNSCHEDULED and not pod.cause:  # the scheduler has yet to look at it
            limit = START_SECONDS
        if not 0 <= limit < seconds:
            return MachineState(Condition.BOOTING, pod.cause)
        reason = pod.cause or f"the pod is still {pod.phase} after {limit:g} seconds"
        refusal = self._fault_of_setup() if pod.phase is Phase.STUCK else RefusalKind.CAPACITY
        return MachineState(Condition.DOOMED, reason, refusal=refusal)

    def _ending(self) -> MachineState:
        pod = self.pod
        if pod.disruption or pod.phase is not Phase.STOPPED:
            return MachineState(Condition.GONE, self._why_taken())
        if pod.reason == "OOMKilled":
            return MachineState(
                Condition.GONE, "out of memory", jobs_fault=True, refusal=self._fault_of_setup()
            )
        if pod.reason == "Evicted":  # with no disruption, it broke a limit of its own
            return MachineState(Condition.GONE, pod.cause, jobs_fault=True)
        if pod.exit_code in _BLAMELESS_EXITS:
            return MachineState(Condition.GONE, f"the pod has ended ({pod.cause or 'Failed'})")
        last_line = pod.last_words.strip().rpartition("\n")[2]
        reason = f"the pod exited with code {pod.exit_code}: {last_line or pod.cause}"
        return MachineState(Condition.GONE, reason, refusal=self._fault_of_setup())

    def _why_taken(self) -> str:
        return self.pod.disruption or "the pod was deleted"

    def _fault_of_setup(self) -> RefusalKind:
        """What has worked before is more likely held up, as by a registry's outage, than wrong."""
        return RefusalKind.CAPACITY if self.pod.terms.has_run_before else RefusalKind.PERMANENT


def _elapsed(since: float | None, now: float) -> float:
    return 0 if since is None else now - since
