"""Where stored bytes come from. They are read by position, so threads share one descriptor."""

import contextlib
import errno
import io
import itertools
import os
import stat
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from interop.checkpoint import limits
from interop.checkpoint.paths import Named
from interop.errors import FormatError, InteropError, MissingFileError, locate

ReadInto = Callable[[memoryview, int], None]  # Fills the memory from an offset, or raises.
Item = TypeVar("Item")

_HEADERS_AT_ONCE = 128
SEVERAL_SAVES = "it is several saves, one after another; save each to a file of its own"


@dataclass(slots=True, eq=False)
class Checksum:
    """Of a range of a source. `initial` is the CRC of a header that comes before `start`."""

    path: Named
    member: str
    start: int
    end: int
    expected: int
    initial: int = 0
    is_verified: bool = False


class Source:
    """Bytes that tensors are stored in."""

    file: "LocalFile | None" = None  # The file with the same bytes at the same offsets, if any.
    is_remote = False  # Whether it has `download`, since each read would wait for a server.
    is_sequential = False  # Whether it must be read in order, by one thread.
    checksums: Sequence[Checksum] = ()  # In the order of their ranges.

    def reader(self) -> AbstractContextManager[ReadInto]:
        raise NotImplementedError

    def download(self, start: int, end: int) -> Future[Any]:
        """Starts to get a range, as an object with the buffer protocol."""
        raise NotImplementedError

    def check_unchanged(self) -> None:
        """Raises if what has been read could be half old and half new."""


class File(Source):
    """A source with a name and a size, which a format's parser reads."""

    path: Named
    nbytes: int

    def read(self, offset: int, nbytes: int) -> bytes:
        """Part of a header. It is shorter where the file ends first."""
        nbytes = max(0, min(nbytes, self.nbytes - offset))
        limits.check_header_size(nbytes, "a header")
        data = bytearray(nbytes)
        with self.reader() as read_into:
            read_into(memoryview(data), offset)
        return bytes(data)

    def expecting(self, offset: int, nbytes: int) -> AbstractContextManager[None]:
        """Says that the block is going to `read` in this range, which can be fetched meanwhile."""
        return contextlib.nullcontext()

    def release(self) -> None:
        """Lets go of what it holds open. It can still be read."""

    def is_replaced(self) -> bool:
        """Whether a save has put another file in its place, so that a load should start again."""
        return False


HeaderRange = tuple[File, int, int]  # An offset and a size.


def with_headers(
    items: Iterable[Item], headers_of: Callable[[Item], Iterable[HeaderRange]]
) -> Iterator[Item]:
    """The same items. The small reads that each needs are fetched many at once, if remote."""
    rest = iter(items)
    while batch := list(itertools.islice(rest, _HEADERS_AT_ONCE)):
        with contextlib.ExitStack() as stack:
            for item in batch:
                for file, offset, nbytes in headers_of(item):
                    if file.is_remote:
                        stack.enter_context(file.expecting(offset, nbytes))
            yield from batch


class Window(File):
    """A range of a file that is a whole file of some format."""

    def __init__(self, whole: File, start: int, nbytes: int) -> None:
        self._whole, self._start = whole, start
        self.path, self.nbytes, self.is_remote = whole.path, nbytes, whole.is_remote

    @contextlib.contextmanager
    def reader(self) -> Iterator[ReadInto]:
        with self._whole.reader() as read_into:
            yield lambda memory, offset: read_into(memory, self._start + offset)

    def download(self, start: int, end: int) -> Future[Any]:
        return self._whole.download(self._start + start, self._start + end)

    def expecting(self, offset: int, nbytes: int) -> AbstractContextManager[None]:
        return self._whole.expecting(self._start + offset, min(nbytes, self.nbytes - offset))

    def check_unchanged(self) -> None:
        self._whole.check_unchanged()


class InMemory(Source):
    def __init__(self, data: bytes | bytearray) -> None:
        self._data = memoryview(data)

    @contextlib.contextmanager
    def reader(self) -> Iterator[ReadInto]:
        def read_into(memory: memoryview, offset: int) -> None:
            memory[:] = self._data[offset : offset + len(memory)]

        yield read_into


class _Descriptor:
    """Closed when its last user has gone, so that no thread reads through a reused number."""

    def __init__(self, path: Path) -> None:
        try:
            # Opening a pipe would otherwise wait for a writer.
            self.number = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except (FileNotFoundError, NotADirectoryError):
            why = "The link's target is missing" if path.is_symlink() else "No such file"
            raise MissingFileError(errno.ENOENT, why, str(path)) from None
        weakref.finalize(self, os.close, self.number).atexit = False


def version_of(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


class LocalFile(File):
    """One version of a file. Once released, it is opened again for each use."""

    path: Path

    def __init__(self, path: Path) -> None:
        self.path = path
        self._absolute = path.absolute()
        self._held: _Descriptor | None = _Descriptor(path)
        status = os.fstat(self._held.number)
        if not stat.S_ISREG(status.st_mode):
            raise FormatError(f"{path}: it is not a regular file")
        os.set_blocking(self._held.number, True)
        self.nbytes, self._version = status.st_size, version_of(status)

    @property
    def file(self) -> "LocalFile":  # type: ignore[override]
        return self

    def release(self) -> None:
        self._held = None

    def descriptor(self) -> _Descriptor:
        if (descriptor := self._held) is None:
            descriptor = _Descriptor(self._absolute)
            self._check(os.fstat(descriptor.number))
        return descriptor

    def check_unchanged(self) -> None:
        """A writer that works in place could have left what was read half old and half new."""
        if (held := self._held) is not None:
            with self._naming_errors():
                self._check(os.fstat(held.number))
        elif (status := self._status_by_path()) is not None:
            self._check(status)

    def is_readable(self) -> bool:
        return self._held is not None or self._status_by_path() is not None

    def is_replaced(self) -> bool:
        status = self._status_by_path()
        return status is None or version_of(status) != self._version

    def _status_by_path(self) -> os.stat_result | None:
        """None if the path now leads to another file or to none, as it may at any moment."""
        try:
            status = self._absolute.stat()
        except OSError:
            return None
        return status if version_of(status)[:2] == self._version[:2] else None

    def stale_error(self) -> FormatError:
        return FormatError(
            f"{self.path}: another host replaced or removed the file while it was in use; open it "
            "again"
        )

    @contextlib.contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno == errno.ESTALE:
                raise self.stale_error() from None
            error.filename = str(self.path)
            raise

    def _check(self, status: os.stat_result) -> None:
        if version_of(status) != self._version:
            raise FormatError(f"{self.path}: the file changed while it was in use")

    @contextlib.contextmanager
    def reader(self) -> Iterator[ReadInto]:
        descriptor = self.descriptor()

        def read_into(memory: memoryview, offset: int) -> None:
            while memory:
                with self._naming_errors():
                    count = os.preadv(descriptor.number, [memory], offset)
                if not count:
                    raise FormatError(f"{self.path}: the file shrank while it was being read")
                memory, offset = memory[count:], offset + count

        yield read_into


class Cursor(io.RawIOBase):
    """A File as the standard library's parsers take it."""

    def __init__(self, file: File) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._file.nbytes)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, "an offset lies before the start of the file")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(self._position, self._file.nbytes if size < 0 else size)
        self._position += len(data)
        return data

    def readinto(self, memory: Any) -> int:
        data = self.read(len(memory))
        memory[: len(data)] = data
        return len(data)


@contextlib.contextmanager
def naming(where: object) -> Iterator[None]:
    """Puts a file's path, or a member's name, before the message of any error of ours."""
    try:
        yield
    except InteropError as error:
        if not isinstance(error, OSError) and not str(error).startswith(f"{where}: "):
            locate(error, str(where))
        raise
