"""Translates AWS's error codes into provider errors."""

from collections.abc import Iterator
from contextlib import contextmanager

from jobsctl.providers import errors
from jobsctl.providers.vm.api import by_code, error_class_of

SIGN_IN = "run `aws configure` or `aws sso login`"
DENIED = ("UnauthorizedOperation", "AccessDenied", "AccessDeniedException")

_CODES: dict[type[errors.ProviderError], str] = {
    errors.CapacityError: """
        InsufficientInstanceCapacity InsufficientCapacity InsufficientHostCapacity Unsupported
        InsufficientReservedInstanceCapacity InsufficientVolumeCapacity UnfulfillableCapacity
        InsufficientFreeAddressesInSubnet InsufficientAddressCapacity ReservationCapacityExceeded
        SpotMaxPriceTooLow IdempotentInstanceTerminated IdempotentParameterMismatch""",
    errors.PermanentError: "OptInRequired AuthFailure.ServiceLinkedRoleCreationNotPermitted",
    errors.QuotaError: """
        MaxSpotInstanceCountExceeded VcpuLimitExceeded InstanceLimitExceeded VolumeLimitExceeded
        NetworkInterfaceLimitExceeded PendingVerification""",
    errors.ThrottledError: """
        RequestLimitExceeded EC2ThrottledException Throttling ThrottlingException
        RequestResourceCountExceeded""",
    errors.CredentialsError: """
        AuthFailure ExpiredToken ExpiredTokenException RequestExpired InvalidClientTokenId
        SignatureDoesNotMatch UnrecognizedClientException InvalidSignatureException""",
}
_KINDS = by_code(_CODES)


def from_reply(permission: str, status: int, code: str, message: str) -> errors.ProviderError:
    """Build the error for a failed call. `permission` is as in `ec2:RunInstances`."""
    kind = _KINDS.get(code) or error_class_of(status)
    if code in DENIED:
        # The message names the resource or action at fault, followed by a page of ciphertext.
        detail = message.partition("Encoded authorization failure")[0].strip()
        return kind(f"the credentials lack the permission {permission} ({detail})")
    advice = f"; {SIGN_IN}" if kind is errors.CredentialsError else ""
    return kind(f"{code}: {message}{advice}")


@contextmanager
def ignore_code(code: str) -> Iterator[None]:
    """Suppress the error that has this code."""
    try:
        yield
    except errors.ProviderError as error:
        if code_of(error) != code:
            raise


def code_of(error: BaseException) -> str:
    """AWS's code for an error that `Api.call` raised, if it has one."""
    response = getattr(error.__cause__, "response", None) or {}
    return str(response.get("Error", {}).get("Code", ""))
