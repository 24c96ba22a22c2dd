"""Translates Nebius's gRPC statuses into provider errors."""

from typing import Any

from jobsctl.providers import errors
from jobsctl.providers.nebius.credentials import SIGN_IN
from jobsctl.providers.vm.api import AlreadyExistsError, NotFoundError


class DeniedError(errors.PermanentError):
    """The credentials lack a permission."""


# All three come with the code RESOURCE_EXHAUSTED.
_BY_DETAIL: dict[str, type[errors.ProviderError]] = {
    "not_enough_resources": errors.CapacityError,
    "quota_failure": errors.QuotaError,
    "too_many_requests": errors.ThrottledError,
}
_BY_CODE: dict[str, type[errors.ProviderError]] = {
    "RESOURCE_EXHAUSTED": errors.CapacityError,
    "NOT_FOUND": NotFoundError,
    "ALREADY_EXISTS": AlreadyExistsError,
    "PERMISSION_DENIED": DeniedError,
    "INVALID_ARGUMENT": errors.PermanentError,
    "OUT_OF_RANGE": errors.PermanentError,
    "FAILED_PRECONDITION": errors.PermanentError,
}


def from_status(action: str, status: Any) -> errors.ProviderError:
    """Build the error for a failed call or operation."""
    code = status.code.name
    if code == "UNAUTHENTICATED":
        return errors.CredentialsError(f"Nebius rejects the login ({status.message}); {SIGN_IN}")
    details = (each.WhichOneof("details") for each in status.service_errors)
    kind = next((_BY_DETAIL[name] for name in details if name in _BY_DETAIL), None)
    kind = kind or _BY_CODE.get(code, errors.OutcomeUnknownError)
    return kind(f"{action}: {status.message or code}")
