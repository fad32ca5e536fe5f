"""What a joint save does because its folder may be on NFS or a bucket, and not on a local disk."""

import contextlib
import os
import time
from pathlib import Path

import numpy as np

from interop.checkpoint.writing import Write

Sample = tuple[int, int, str]  # A file's number, an offset in it, and the bytes there, in hex.

_SAMPLE_BYTES, _SAMPLES_FOR_A_RANK = 16, 16
_PATIENCE_SECONDS = 65.0  # NFS and s3fs remember for up to a minute that a name was missing.
_POLL_SECONDS = 0.1


def refresh(folder: Path) -> list[str]:
    """Lists a folder. That makes NFS ask its server, and forget what it knew of the names in it."""
    with contextlib.suppress(OSError):
        return [path.name for path in folder.iterdir()]
    return []


def await_folder(folder: Path) -> bool:
    """Whether a folder that another host has just made is there for this one too.

    If this host looked for it too early, the name may be listed for a while before it can be used.
    """
    deadline = time.monotonic() + _PATIENCE_SECONDS
    folder = folder.absolute()
    for path in (*reversed(folder.parents), folder):
        while not path.is_dir():
            if path.name not in refresh(path.parent) or time.monotonic() > deadline:
                return False
            if not path.is_dir():
                time.sleep(_POLL_SECONDS)
    return True


class Sampler:
    """Keeps a few of the bytes that one rank writes, for another to look for in the files.

    A write that was lost reads as zeros, so only samples with other values are of use. They come
    from the ends of a rank's part, which share their pages with its neighbours'.
    """

    def __init__(self) -> None:
        self._first: dict[int, tuple[int, bytes]] = {}
        self._last: dict[int, tuple[int, bytes]] = {}

    def watching(self, number: int, write: Write) -> Write:
        def sample_and_write(memory: memoryview, offset: int) -> None:
            if number not in self._first and memory:
                start = int(np.frombuffer(memory, np.bool_).argmax())
                if memory[start]:
                    self._first[number] = offset + start, bytes(memory[start:][:_SAMPLE_BYTES])
            if any(end := bytes(memory[-_SAMPLE_BYTES:])):
                self._last[number] = offset + len(memory) - len(end), end
            write(memory, offset)

        return sample_and_write

    def samples(self) -> list[Sample]:
        found = sorted({*self._first.items(), *self._last.items()})
        step = max(1, -(-len(found) // _SAMPLES_FOR_A_RANK))
        return [(number, offset, data.hex()) for number, (offset, data) in found[::step]]


def holds(path: Path, offset: int, data: bytes) -> bool:
    """Whether the file has these bytes, by its server's word where this host has a cached page."""
    with path.open("rb", buffering=0) as file:
        page = os.sysconf("SC_PAGESIZE")
        os.posix_fadvise(file.fileno(), offset - offset % page, 2 * page, os.POSIX_FADV_DONTNEED)
        return os.pread(file.fileno(), len(data), offset) == data
