"""Downloads spans before the reader's threads come to them.

So the number of requests under way depends neither on the cores nor on the GPU's pinned chunks.
"""

import bisect
import contextlib
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import TypeVar

import numpy as np

from interop.checkpoint.crew import wait_for
from interop.checkpoint.files import ReadInto, Source

Job = TypeVar("Job")

REQUEST_BYTES = 4 << 20
_BYTES_AHEAD = 128 << 20
_JOBS_AHEAD = 256
_LARGEST_GAP = 4096  # As between the members of a zip file.


class Fetched(Source):
    """Some ranges of a remote source. Making it starts their download."""

    def __init__(self, source: Source, ranges: Iterable[tuple[int, int]]) -> None:
        self.checksums, self.nbytes = source.checksums, 0
        self._starts, self._downloads = [], []
        for first, end in _joined(ranges):
            self.nbytes += end - first
            count = max(1, round((end - first) / REQUEST_BYTES))
            step = -((first - end) // count)
            for start in range(first, end, step):
                self._starts.append(start)
                self._downloads.append(source.download(start, min(start + step, end)))

    def cancel(self) -> None:
        for download in self._downloads:
            download.cancel()
        self._downloads = []

    @contextlib.contextmanager
    def reader(self) -> Iterator[ReadInto]:
        """There is only one, since the bytes go when it ends."""
        try:
            yield self.read_into
        finally:
            self.cancel()

    def read_into(self, memory: memoryview, offset: int) -> None:
        rest = np.frombuffer(memory, np.uint8)  # NumPy copies without the GIL.
        place = bisect.bisect_right(self._starts, offset) - 1
        while rest.size:
            data = np.frombuffer(wait_for(self._downloads[place]), np.uint8)
            data = data[offset - self._starts[place] :][: rest.size]
            rest[: data.size] = data
            rest, offset, place = rest[data.size :], offset + data.size, place + 1


def _joined(ranges: Iterable[tuple[int, int]]) -> list[list[int]]:
    joined: list[list[int]] = []
    for start, end in sorted(ranges):
        if joined and start <= joined[-1][1] + _LARGEST_GAP:
            joined[-1][1] = max(joined[-1][1], end)
        elif start < end:
            joined.append([start, end])
    return joined


def ahead(jobs: Iterator[Job], source_of: Callable[[Job], Source]) -> Generator[Job, None, None]:
    """The same jobs, each made some time before it is given out. Closing it cancels the rest."""

    def size_of(job: Job) -> int:
        return source.nbytes if isinstance(source := source_of(job), Fetched) else 0

    waiting: deque[Job] = deque()
    nbytes = 0
    try:
        for job in jobs:
            waiting.append(job)
            nbytes += size_of(job)
            while nbytes >= _BYTES_AHEAD or len(waiting) >= _JOBS_AHEAD:
                nbytes -= size_of(waiting[0])
                yield waiting.popleft()
        while waiting:
            yield waiting.popleft()
    finally:
        for job in waiting:
            if isinstance(source := source_of(job), Fetched):
                source.cancel()
