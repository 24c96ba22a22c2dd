"""Validates an agent's messages before they are used or stored, as nodes run users' code."""

from functools import cache
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

from jobsctl.protocol.messages import Heartbeat, Message, ProtocolError

M = TypeVar("M", bound=Message)
_MAX_TEXT = 2000
_MAX_NUMBER = 2**53


@cache
def _adapter(kind: type) -> TypeAdapter[list[Any]]:
    config = ConfigDict(allow_inf_nan=False, populate_by_name=True)
    return TypeAdapter(list[kind], config=config)  # type: ignore[valid-type]


def checked(message: M) -> M:
    """Return the message with each field of its declared type and safe to store.

    Raise ProtocolError if it is malformed.
    """
    if isinstance(message, Heartbeat):
        return message
    fields = {name: _storable(value) for name, value in vars(message).items()}
    kind: type = type(message)
    try:
        valid: M = _adapter(kind).validate_python([fields])[0]
    except ValidationError:
        raise ProtocolError(f"a {kind.__name__} is malformed") from None
    return valid


def _storable(value: object) -> object:
    if type(value) is str:  # an error may quote a file name that is not UTF-8
        return value[:_MAX_TEXT].encode(errors="replace").decode()
    if isinstance(value, int | float) and not abs(value) < _MAX_NUMBER:
        raise ProtocolError("a number is out of range")
    return value
