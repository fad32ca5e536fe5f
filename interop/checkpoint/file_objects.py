"""A caller's own binary file, such as a BytesIO or one that fsspec opened."""

import contextlib
import io
import os
import threading
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from interop.api.locking import holding
from interop.checkpoint.files import File, ReadInto, version_of
from interop.checkpoint.paths import scheme_of
from interop.errors import ArgumentError, ArgumentTypeError, FormatError

_READ_AT_ONCE = 8 << 20  # Many such files make a copy of what is asked for.


def is_file_object(origin: object) -> bool:
    return hasattr(origin, "read") and hasattr(origin, "tell")


class FileObject(File):
    """All of it, wherever its position is. It is never closed here."""

    is_sequential = True  # It has one position, and may have to start again to go backwards.

    def __init__(self, stream: Any) -> None:
        kind = type(stream).__name__
        if getattr(stream, "closed", False):
            raise ArgumentError(f"the {kind} has been closed")
        if isinstance(stream, io.TextIOBase):
            raise ArgumentTypeError(f"a {kind} gives text; open the file with mode 'rb'")
        if isinstance(stream, io.IOBase) and not stream.readable():
            raise ArgumentError(f"the {kind} cannot be read; open the file with mode 'rb'")
        if not hasattr(stream, "seek") or not getattr(stream, "seekable", lambda: True)():
            raise ArgumentError(
                f"the {kind} cannot seek; pass its path or address, or io.BytesIO(file.read())"
            )
        self._stream, self._turn = stream, threading.Lock()
        name = getattr(stream, "name", None)
        is_plain_name = isinstance(name, str) and name and scheme_of(name) is None
        self.path = PurePosixPath(str(name) if is_plain_name else f"<{kind}>")
        stream.seek(0, os.SEEK_END)
        self.nbytes, self._version = stream.tell(), self._current_version()

    def _current_version(self) -> object:
        if isinstance(self._stream, io.BytesIO):
            return self._stream.seek(0, os.SEEK_END)
        # Only these, since asking for a descriptor makes a spooled file write itself to disk.
        if isinstance(raw := getattr(self._stream, "raw", self._stream), io.FileIO):
            return version_of(os.fstat(raw.fileno()))
        return None

    def check_unchanged(self) -> None:
        with holding(self._turn):
            if self._current_version() != self._version:
                raise FormatError(f"{self.path}: the file changed while it was in use")

    @contextlib.contextmanager
    def reader(self) -> Iterator[ReadInto]:
        yield self._read_into

    def _read_into(self, memory: memoryview, offset: int) -> None:
        with holding(self._turn):
            if getattr(self._stream, "closed", False):
                raise ArgumentError(f"{self.path} was closed while its checkpoint was in use")
            self._stream.seek(offset)
            while memory:
                if not (count := self._read_some(memory[:_READ_AT_ONCE])):
                    raise FormatError(f"{self.path}: the file shrank while it was being read")
                memory = memory[count:]

    def _read_some(self, memory: memoryview) -> int:
        # A class may inherit a readinto that only raises.
        with contextlib.suppress(NotImplementedError, io.UnsupportedOperation):
            if hasattr(self._stream, "readinto"):
                return self._stream.readinto(memory) or 0
        data = self._stream.read(len(memory))
        memory[: len(data)] = data
        return len(data)
