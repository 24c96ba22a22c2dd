"""Translates Azure's error codes into provider errors."""

from jobsctl.providers import errors
from jobsctl.providers.vm.api import by_code, error_class_of

SIGN_IN = "run `az login`"

_CODES: dict[type[errors.ProviderError], str] = {
    errors.CapacityError: """
        SkuNotAvailable AllocationFailed ZonalAllocationFailed OverconstrainedAllocationRequest
        OverconstrainedZonalAllocationRequest SubnetIsFull ResourceGroupBeingDeleted""",
    errors.QuotaError: "QuotaExceeded ResourceQuotaExceeded PublicIPCountLimitReached",
    errors.CredentialsError: "SubscriptionNotFound InvalidSubscriptionId",
    errors.OutcomeUnknownError: "InternalExecutionError InternalOperationError VMStartTimedOut",
    errors.ThrottledError: """
        AnotherOperationInProgress RetryableError ReferencedResourceNotProvisioned""",
}
_KINDS = by_code(_CODES)


def from_reply(status: int, code: str, message: str) -> errors.ProviderError:
    """Build the error for a failed call, or for a VM that failed to provision."""
    kind = _KINDS.get(code) or error_class_of(status)
    is_over_quota = code == "OperationNotAllowed" and "quota" in message.lower()
    if is_over_quota and kind is errors.PermanentError:
        kind = errors.QuotaError
    advice = f"; {SIGN_IN}" if kind is errors.CredentialsError else ""
    return kind(f"{code or f'HTTP {status}'}: {message}{advice}")
