"""The output of one rank in one attempt, in pieces, so that its middle can be dropped."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_CHUNK = 1 << 20
_GAP = b"\n[jobsctl: %d bytes of output were dropped here, as there was too much to keep]\n"


class Piece(NamedTuple):
    """One file of a log, and the range of the output that it holds."""

    start: int  # offsets count all that was printed, whether it is kept or not
    end: int
    path: Path


class LogFile:
    """A log on disk. Its first piece is `NAME.log`, and any other is `NAME/START`."""

    def __init__(self, path: Path) -> None:
        self._first = path
        self._folder = path.with_suffix("")

    @property
    def size(self) -> int:
        """The length of all output so far, which is where a new connection resumes."""
        return self._piece(max(self._starts())).end

    def pieces(self) -> list[Piece]:
        return [self._piece(start) for start in sorted(self._starts())]

    def append(self, offset: int, data: bytes, piece_size: float) -> bool:
        """Keep the part of `data` that is new. Return whether that began a piece."""
        start, end, path = self._piece(max(self._starts()))
        if not (new := data[max(0, end - offset) :]):
            return False
        if offset > end or end - start >= piece_size:
            start = end = max(offset, end)
            path = self._path(start)
        if start == end:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._first.touch()
        with path.open("ab") as file:
            file.write(new)
        return start == end

    def append_tail(self, offset: int, data: bytes, size: int) -> None:
        """Append, but keep only two pieces of about `size` bytes from now on: the latest."""
        skipped = max(0, len(data) - size)
        if self.append(offset + skipped, data[skipped:], size):
            for piece in self.pieces()[1:-2]:
                if piece.end - piece.start <= 2 * size:
                    self.drop(piece)

    def drop(self, piece: Piece) -> None:
        if piece.end == self.size:  # an empty piece keeps the size
            self._folder.mkdir(exist_ok=True)
            self._path(piece.end).touch()
        if piece.start:
            piece.path.unlink()
        else:
            os.truncate(piece.path, 0)

    def sync(self) -> None:
        for piece in self.pieces():
            with suppress(FileNotFoundError), piece.path.open("rb") as file:
                os.fsync(file)

    def chunks(self, offset: int = 0) -> Iterator[tuple[int, bytes]]:
        """Yield output with its end offset, up to the present size, so that no rank is starved."""
        for piece in self.pieces():
            if piece.end <= offset:
                continue
            with suppress(FileNotFoundError), piece.path.open("rb") as file:
                if piece.start > offset:
                    yield piece.start, _GAP % (piece.start - offset)
                    offset = piece.start
                file.seek(offset - piece.start)
                while offset < piece.end and (data := file.read(_CHUNK)):
                    offset += len(data)
                    yield offset, data

    def lines(self) -> Iterator[bytes]:
        rest = b""
        for _, data in self.chunks():
            *whole, rest = (rest + data).split(b"\n")
            yield from whole

    def for_upload(self) -> Path | AsyncIterator[bytes]:
        """The log as a file if it is one piece, which takes fewer requests, or as a stream."""

        async def stream() -> AsyncIterator[bytes]:
            for _, data in self.chunks():
                yield data

        return stream() if self._folder.exists() else self._first

    def start_of_last_lines(self, lines: int) -> tuple[int, int]:
        """The offset of the last lines, and how many of them lie in earlier logs."""
        size = self.size
        if not lines or not size:
            return size, lines
        for piece in reversed(self.pieces()):
            with piece.path.open("rb") as file:
                # The last byte begins no line.
                for end in range(min(piece.end, size - 1) - piece.start, 0, -_CHUNK):
                    start = file.seek(max(0, end - _CHUNK))
                    parts = file.read(end - start).rsplit(b"\n", lines)
                    if len(parts) > lines:
                        return piece.start + start + len(parts[0]) + 1, 0
                    if len(parts) == 1 and end - start == _CHUNK:
                        return piece.start + start, 0  # a progress bar can be one endless line
                    lines -= len(parts) - 1
        return 0, lines - 1

    def _starts(self) -> Iterator[int]:
        yield 0
        with suppress(FileNotFoundError):
            yield from map(int, os.listdir(self._folder))

    def _piece(self, start: int) -> Piece:
        path = self._path(start)
        try:
            return Piece(start, start + path.stat().st_size, path)
        except FileNotFoundError:
            return Piece(start, start, path)

    def _path(self, start: int) -> Path:
        return self._folder / str(start) if start else self._first
