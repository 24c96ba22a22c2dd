"""The statuses of a job or task, and the exit codes that go with them. Both are SkyPilot's."""

from enum import StrEnum


class Status(StrEnum):
    """The status of a job or task."""

    PENDING = "PENDING"
    STARTING = "STARTING"
    RUNNING = "RUNNING"
    RECOVERING = "RECOVERING"
    CANCELLING = "CANCELLING"
    SUCCEEDED = "SUCCEEDED"
    CANCELLED = "CANCELLED"
    FAILED = "FAILED"
    FAILED_SETUP = "FAILED_SETUP"
    FAILED_PRECHECKS = "FAILED_PRECHECKS"
    FAILED_NO_RESOURCE = "FAILED_NO_RESOURCE"
    FAILED_CONTROLLER = "FAILED_CONTROLLER"

    @property
    def is_failure(self) -> bool:
        return self.startswith("FAILED")

    @property
    def is_final(self) -> bool:
        return self.is_failure or self in (Status.SUCCEEDED, Status.CANCELLED)

    @property
    def exit_code(self) -> int:
        if self.is_failure:
            return 100
        return {Status.SUCCEEDED: 0, Status.CANCELLED: 103}.get(self, 101)
