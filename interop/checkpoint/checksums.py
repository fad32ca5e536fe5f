"""Checks the CRC-32 of a zip file's members, from pieces that any threads read in any order."""

import bisect
import contextlib
import functools
import zlib
from collections.abc import Iterable, Iterator, Sequence

from interop.checkpoint.files import Checksum, ReadInto, Source
from interop.checkpoint.stored import Stored
from interop.errors import FormatError

_POLYNOMIAL = 0xEDB88320
_ONE = 1 << 31  # CRC-32 keeps a polynomial's lowest term in the highest bit.


def _within(checksums: Sequence[Checksum], start: int, end: int) -> Iterator[Checksum]:
    """Those that meet a range. They are in the source's order."""
    place = bisect.bisect_right(checksums, start, key=lambda checksum: checksum.end)
    while place < len(checksums) and checksums[place].start < end:
        yield checksums[place]
        place += 1


class Verification:
    """One pass over the members that some tensors lie in.

    Bytes that are read for the tensors count towards it, so only the `gaps` need another read.
    """

    def __init__(self, tensors: Iterable[Stored] = ()) -> None:
        self._sources: dict[Checksum, Source] = {}
        # The start, the end and the CRC of each piece.
        self._pieces: dict[Checksum, list[tuple[int, int, int]]] = {}
        self.include(tensors)

    def include(self, tensors: Iterable[Stored]) -> None:
        for stored in tensors:
            if stored.source.checksums and stored.nbytes:
                for checksum in _within(stored.source.checksums, stored.offset, stored.offset + 1):
                    if not checksum.is_verified:
                        self._sources[checksum] = stored.source
                        self._pieces.setdefault(checksum, [])

    @contextlib.contextmanager
    def reader(self, source: Source) -> Iterator[ReadInto]:
        def read_and_sum(memory: memoryview, offset: int) -> None:
            read_into(memory, offset)
            for checksum in _within(source.checksums, offset, offset + len(memory)):
                if checksum in self._pieces:
                    start, end = (
                        max(checksum.start, offset),
                        min(checksum.end, offset + len(memory)),
                    )
                    initial = checksum.initial if start == checksum.start else 0
                    crc = zlib.crc32(memory[start - offset : end - offset], initial)
                    self._pieces[checksum].append((start, end, crc))

        with source.reader() as read_into:
            yield read_and_sum if self._pieces else read_into

    def gaps(self) -> dict[Source, list[range]]:
        """What is left to read, in order. Pieces that overlap others are dropped."""
        gaps: dict[Source, list[range]] = {}
        for checksum in sorted(self._pieces, key=lambda checksum: checksum.start):
            reached, kept, missing = checksum.start, [], []
            for start, end, crc in sorted(self._pieces[checksum]):
                if start >= reached:
                    missing.append(range(reached, start))
                    kept.append((start, end, crc))
                    reached = end
            self._pieces[checksum] = kept
            for gap in filter(None, [*missing, range(reached, checksum.end)]):
                gaps.setdefault(self._sources[checksum], []).append(gap)
        return gaps

    def finish(self) -> None:
        """Call it once the gaps have been read."""
        for checksum, pieces in self._pieces.items():
            (_, _, total), *rest = sorted(pieces)
            for start, end, crc in rest:
                total = _multiply(total, _shift(end - start)) ^ crc
            if total != checksum.expected:
                raise FormatError(
                    f"{checksum.path}: member {checksum.member!r} is damaged: its checksum is "
                    "wrong; to take its values as they are, pass verify=False to load or open"
                )
            checksum.is_verified = True


# These two do the work of zlib's crc32_combine, which Python's module lacks.
def _multiply(first: int, second: int) -> int:
    product = 0
    for bit in reversed(range(32)):
        if first >> bit & 1:
            product ^= second
        second = second >> 1 ^ (_POLYNOMIAL if second & 1 else 0)
    return product


@functools.lru_cache(1024)
def _shift(nbytes: int) -> int:
    """The factor that moves a CRC past this many bytes, which is x ** (8 * nbytes)."""
    if nbytes == 0:
        return _ONE
    half = _shift(nbytes // 2)
    square = _multiply(half, half)
    return _multiply(square, _ONE >> 8) if nbytes % 2 else square
