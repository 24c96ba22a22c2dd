"""A machine's condition, from what its cloud says and what was last seen inside it."""

from jobsctl.machines import RefusalKind
from jobsctl.providers.base import Condition, MachineState
from jobsctl.providers.vm.bootstrap import Guest
from jobsctl.providers.vm.instances import InstanceStatus, Phase


def is_removed(guest: Guest, seen: InstanceStatus | None) -> bool:
    return seen.phase is Phase.DELETED if seen else _age(guest) >= guest.unlisted_seconds


def judge(guest: Guest, seen: InstanceStatus | None) -> MachineState:
    if not seen and is_removed(guest, seen):
        return MachineState(Condition.GONE, "the cloud no longer lists the machine")
    if seen and seen.phase in (Phase.STOPPED, Phase.DELETED):
        return MachineState(Condition.GONE, _end_of(guest, seen), refusal=seen.refusal)
    if seen and seen.phase is Phase.ENDING:
        # One that came up is waited for: it may have left a result.
        condition = Condition.UNHEALTHY if guest.record.came_up else Condition.DOOMED
        return MachineState(condition, _end_of(guest, seen), refusal=seen.refusal)
    if guest.state == "ended":
        return MachineState(Condition.GONE, "its agent has ended")
    if guest.state == "failed":
        # After a reboot too, the agent has not started, so nothing of the job runs.
        condition = Condition.GONE if guest.record.came_up else Condition.DOOMED
        reason = f"its boot failed while {guest.detail}"
        return MachineState(condition, reason, refusal=RefusalKind.PERMANENT)
    if guest.record.came_up:
        return MachineState(Condition.RUNNING)
    if _age(guest) > guest.record.access.boot_seconds:
        why = guest.detail or guest.fault
        return MachineState(Condition.DOOMED, f"it was not up within `boot_timeout`: {why}")
    return MachineState(Condition.BOOTING, guest.detail)


def _age(guest: Guest) -> float:
    return guest.context.clock.now() - guest.record.asked_at


def _end_of(guest: Guest, seen: InstanceStatus) -> str:
    if seen.ended_itself and not guest.record.came_up and (why := guest.detail or guest.fault):
        return f"the machine ended itself before it was up: {why}"
    return seen.reason or "the machine was shut down"
