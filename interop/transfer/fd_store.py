"""A script that holds an ended worker's arenas open while somebody can still receive its handles.

Its argument is a Python literal: a descriptor for the /proc/PID/stat of the worker's parent, the
worker's holder number for each arena's descriptor, and the worker's channels.
"""

import ast
import os
import struct
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING or __package__:
    from interop.transfer.channels import UNKNOWN, Channel
else:
    sys.path.append(sys.argv[0].rpartition("/")[0])  # Importing interop would load NumPy.
    from channels import UNKNOWN, Channel

_POLL_SECONDS = 0.05
# As in references.h.
_CAPACITY = struct.Struct("=8xI")
_REFERENCE = struct.Struct("=Q16xQ")
_MAPPED, _UNFILLED = 0, 2**32 - 1


def _is_running(status: int) -> bool:
    try:
        state = os.pread(status, 4096, 0).rpartition(b")")[2].split()[0]
    except ProcessLookupError:
        return False
    return state not in (b"Z", b"X")


def _channels_in_use(fd: int, holder: int) -> Iterator[int]:
    (capacity,) = _CAPACITY.unpack(os.pread(fd, _CAPACITY.size, 0))
    slots = os.pread(fd, (capacity - 1) * _REFERENCE.size, _REFERENCE.size)
    for state, channel in _REFERENCE.iter_unpack(slots):
        if _MAPPED < state - (holder << 32) < _UNFILLED:
            yield channel


def main(parent: int, arenas: dict[int, int], watched: dict[int, int | None]) -> None:
    channels = {inode: Channel(inode, pipe) for inode, pipe in watched.items()}
    while _is_running(parent):
        used = {inode for fd, holder in arenas.items() for inode in _channels_in_use(fd, holder)}
        if UNKNOWN not in used and all(channels[i].is_closed() for i in used & channels.keys()):
            return
        time.sleep(_POLL_SECONDS)


if __name__ == "__main__":
    main(*ast.literal_eval(sys.argv[1]))
