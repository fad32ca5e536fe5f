"""The members of a zip file, which both .npz and torch's files are."""

import bisect
import contextlib
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator

from interop.checkpoint import limits
from interop.checkpoint.files import (
    SEVERAL_SAVES,
    Checksum,
    Cursor,
    File,
    ReadInto,
    Source,
    naming,
    with_headers,
)
from interop.errors import FormatError, InteropError

TAIL_BYTES = 1024  # The records that end a zip file, and a short directory.
_LOCAL_HEADER = struct.Struct("<4s22xHH")
# The zip64 end record, the locator that gives its offset, and the plain end record.
_ZIP64_END = struct.Struct("<4s52x4s4xQ4x22x")
_DEFLATE_RATIO = 1032  # No deflate stream expands by more.
_ENCRYPTED = 1
_OTHER_MEMBERS = 16  # torch has a few that are no tensors.
_INFLATED_AT_ONCE = 1 << 20
_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, struct.error)


@contextlib.contextmanager
def _translating(what: str) -> Iterator[None]:
    try:
        yield
    except InteropError:
        raise
    except (*_FAULTS, OSError) as error:
        if isinstance(error, OSError) and error.filename:
            raise  # The disk's fault, not the file's.
        raise FormatError(f"{what}: {error or 'it ends early'}") from None


class _CountingCursor(Cursor):
    """zipfile reads the directory at once, and then takes seconds over millions of members."""

    def read(self, size: int = -1) -> bytes:
        data = super().read(size)
        limits.check_tensor_count(data.count(b"PK\1\2") - _OTHER_MEMBERS)
        return data


def _points_to_an_earlier_save(file: File) -> bool:
    """Whether the zip64 locator leads to another end record than the one beside it.

    So it is after two saves of the same size, which recent releases of zipfile take for damage.
    """
    if (offset := file.nbytes - _ZIP64_END.size) < 0:
        return False
    record, locator, stated = _ZIP64_END.unpack(file.read(offset, _ZIP64_END.size))
    is_zip64 = (record, locator) == (b"PK\6\6", b"PK\6\7")
    return is_zip64 and stated < offset and file.read(stated, len(record)) == record


class Archive:
    def __init__(self, file: File) -> None:
        self.file = file
        self._checksums: list[Checksum] = []
        file.checksums = self._checksums
        with (
            file.expecting(max(0, file.nbytes - TAIL_BYTES), TAIL_BYTES),
            _translating("it starts as a zip file does, but is cut off or damaged"),
        ):
            if _points_to_an_earlier_save(file):
                raise FormatError(SEVERAL_SAVES)
            self.zip = zipfile.ZipFile(_CountingCursor(file))
        self.members = {member.filename: member for member in self.zip.infolist()}
        if sum(member.compress_size for member in self.members.values()) > file.nbytes:
            raise FormatError("its members overlap, or reach past the end of the file")
        # The file starts with a member, and zipfile sees only the last directory.
        if min((member.header_offset for member in self.zip.infolist()), default=0) > 0:
            raise FormatError(SEVERAL_SAVES)

    @property
    def stored_bytes(self) -> int:
        return sum(member.file_size for member in self.members.values())

    def in_turn(self, names: Iterable[str], nbytes: int = 0) -> Iterator[str]:
        """The same names, with each member's local header and `nbytes` more fetched ahead."""

        def header_of(name: str) -> list[tuple[File, int, int]]:
            if (member := self.members.get(name)) is None:
                return []
            return [(self.file, member.header_offset, _LOCAL_HEADER.size + nbytes)]

        return with_headers(names, header_of)

    def locate(self, member: zipfile.ZipInfo) -> tuple[Source, int]:
        """Where a member's bytes start."""
        name = f"member {member.filename!r}"
        if member.flag_bits & _ENCRYPTED:
            raise FormatError(f"{name} is encrypted")
        if member.compress_type == zipfile.ZIP_DEFLATED:
            if member.file_size > member.compress_size * _DEFLATE_RATIO:
                raise FormatError(f"{name} claims more bytes than it can hold")
            return _Deflated(self, member), 0
        if member.compress_type != zipfile.ZIP_STORED:
            raise FormatError(f"{name} is compressed, and not by deflate")
        # The local header's extra field differs from the directory's.
        local = self.file.read(member.header_offset, 30) if member.header_offset >= 0 else b""
        if len(local) < _LOCAL_HEADER.size or not local.startswith(b"PK\3\4"):
            raise FormatError(f"{name} is not where the directory puts it")
        start = member.header_offset + len(local) + sum(_LOCAL_HEADER.unpack(local)[1:])
        if member.file_size != member.compress_size or start + member.file_size > self.file.nbytes:
            raise FormatError(f"{name} has the wrong size, or reaches past the end of the file")
        return self.file, start

    def read(self, member: zipfile.ZipInfo, nbytes: int) -> bytes:
        """At most this much of a member's start."""
        source, start = self.locate(member)
        data = bytearray(min(nbytes, member.file_size))
        with source.reader() as read_into:
            read_into(memoryview(data), start)
        return bytes(data)

    def read_whole(self, member: zipfile.ZipInfo) -> bytes:
        data = self.read(member, member.file_size)
        if member.CRC not in (0, zlib.crc32(data)):
            raise FormatError(f"member {member.filename!r} is damaged: its checksum is wrong")
        return data

    def note_checksum(
        self, member: zipfile.ZipInfo, source: Source, start: int, header: bytes = b""
    ) -> None:
        """For what `locate` gave. `header` is the start of the member, which has been read."""
        if member.CRC == 0:  # torch can be told to write none.
            return
        first, end = start + len(header), start + member.file_size
        checksum = Checksum(
            self.file.path, member.filename, first, end, member.CRC, zlib.crc32(header)
        )
        if source is not self.file:
            source.checksums = [checksum]
        elif first < end:
            bisect.insort(self._checksums, checksum, key=lambda checksum: checksum.start)


class _Deflated(Source):
    is_sequential = True

    def __init__(self, archive: Archive, member: zipfile.ZipInfo) -> None:
        self._archive, self._member = archive, member

    @contextlib.contextmanager
    def reader(self) -> Iterator[ReadInto]:
        path, fault = self._archive.file.path, f"member {self._member.filename!r} is damaged"

        def read_into(memory: memoryview, offset: int) -> None:
            with naming(path), _translating(fault):
                stream.seek(offset)
                while memory:
                    data = stream.read(min(len(memory), _INFLATED_AT_ONCE))
                    if not data:
                        raise EOFError
                    memory[: len(data)], memory = data, memory[len(data) :]

        with naming(path), _translating(fault):
            stream = self._archive.zip.open(self._member)
        with stream:
            yield read_into
