"""The labels of a machine: the user's, and those that mark it as ours."""

from jobsctl.providers.base import LaunchRequest
from jobsctl.providers.errors import PermanentError
from jobsctl.providers.vm.config import VmCloudConfig
from jobsctl.spec import Candidate

INSTALLATION_TAG = "jobsctl-installation"
LAUNCH_TAG = "jobsctl-launch"


def user_labels(settings: VmCloudConfig, candidate: Candidate, *reserved: str) -> dict[str, str]:
    """`reserved` are the starts of keys that the cloud keeps for itself."""
    given = settings.labels | candidate.labels
    if taken := [key for key in given if key.lower().startswith(("jobsctl-", *reserved))]:
        raise PermanentError(f"the label {taken[0]} is reserved")
    return given


def all_labels(
    settings: VmCloudConfig, request: LaunchRequest, installation: str
) -> dict[str, str]:
    return user_labels(settings, request.candidate) | {
        INSTALLATION_TAG: installation,
        LAUNCH_TAG: request.key,
        "jobsctl-job": str(request.job_id),
        "jobsctl-attempt": str(request.attempt),
        "jobsctl-user": request.user,
    }
