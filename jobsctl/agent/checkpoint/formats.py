"""Checks from a file's first and last bytes whether it is complete."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from typing import BinaryIO

from jobsctl.agent.checkpoint import names

_TAIL_SIZE = 64
_MAX_LINE = 2**20
_ZIP_START, _ZIP_END = b"PK\3\4", b"PK\5\6"
_ZIP_END_WITHIN = 2**16 + 22  # the last record, and its longest comment
_PICKLE_START, _PICKLE_END = b"\x80", b"."
_MAX_HEADER = 100 << 20  # of a safetensors file, by its specification


def is_whole(path: str) -> bool | None:
    """Whether a zip file (as `torch.save` writes), pickle or safetensors file is complete.

    None if that is unknown.
    """
    if not names.holds_tensors(path):
        return None
    with suppress(OSError, ValueError, TypeError, LookupError), open(path, "rb") as file:
        size, start = os.fstat(file.fileno()).st_size, file.read(9)
        if start.startswith(_ZIP_START):
            file.seek(max(0, size - _ZIP_END_WITHIN))
            return _ZIP_END in file.read()
        if path.endswith(".safetensors") and start[8:] == b"{":
            return _has_all_tensors(file, int.from_bytes(start[:8], "little"), size)
        if path.endswith((".pkl", ".pickle")) and start.startswith(_PICKLE_START):
            return True if read_tail(path, size).endswith(_PICKLE_END) else None
    return None


def read_tail(path: str, size: int, length: int = _TAIL_SIZE) -> bytes:
    """The last bytes of the file's first `size`, or none if it cannot be read."""
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return os.pread(file.fileno(), min(size, length), max(0, size - length))
    return b""


def end_of_last_line(path: str, size: int) -> int:
    """Where the last whole line of the first `size` bytes ends, or `size` if none is near."""
    if read_tail(path, size).endswith(b"\n"):
        return size
    end = read_tail(path, size, _MAX_LINE).rfind(b"\n") + 1
    return max(0, size - _MAX_LINE) + end if end else size


def is_text(tail: bytes) -> bool:
    """Whether these last bytes are those of text. A terminal's control characters count as text."""
    return bool(tail) and not any(byte < 7 or 13 < byte < 27 or byte > 0xF4 for byte in tail)


def _has_all_tensors(file: BinaryIO, header_size: int, size: int) -> bool | None:
    if header_size > _MAX_HEADER:
        return None
    if size < 8 + header_size:
        return False
    file.seek(8)
    header = json.loads(file.read(header_size))
    ends = (entry["data_offsets"][1] for name, entry in header.items() if name != "__metadata__")
    return bool(size >= 8 + header_size + max(ends, default=0))
