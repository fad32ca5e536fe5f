"""Makes an arena's file, which has no name, and opens another process's through /proc."""

import contextlib
import fcntl
import os
import stat
import struct
import tempfile
from pathlib import Path

from interop.errors import ExchangeError

FOLDER = "/dev/shm"

_FLOCK = struct.Struct("hhqqi4x")
_LOCK_RANGE = 1 << 23  # Room for any process id, and then a descriptor.


def create() -> int:
    with tempfile.TemporaryFile(dir=FOLDER, buffering=0) as file:
        return os.dup(file.fileno())


def find(pid: int, fd: int, inode: int, arena_id: int) -> int:
    """A new descriptor for the file that process `pid` had as `fd`."""
    try:
        denied = False
        try:
            if (found := _open(pid, fd, inode)) is not None:
                return found
        except PermissionError:
            denied = True  # This is also the answer for a process that is ending.
        with contextlib.suppress(PermissionError):
            if (store := _store_of(pid, arena_id)) and (found := _open(*store, inode)) is not None:
                return found
    except OSError as error:
        raise ExchangeError(
            f"cannot open the shared memory of process {pid}: {error.strerror}"
        ) from None
    if denied and _is_running(pid):
        raise ExchangeError(
            f"permission to open the shared memory of process {pid} is denied: it belongs to "
            "another user, or is not dumpable (see PR_SET_DUMPABLE). Send the tensor without "
            "sharing it"
        )
    raise gone(pid)


def gone(pid: int) -> ExchangeError:
    return ExchangeError(
        f"the shared memory that process {pid} sent is gone: the sender was killed or is on "
        "another machine, this handle has been received before, or its pipe was closed before it "
        "was unpickled"
    )


def announce(folder: int, arena_id: int, store: int, fd: int) -> None:
    """Tells receivers which process has this one's arena from now on, and as which descriptor.

    The two numbers are the start and the length of a lock on the folder. Unlike a file, that ends
    with the store, which shares the description `folder`.
    """
    start = _lock_range(os.getpid(), arena_id) + store
    fcntl.fcntl(folder, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, start, fd, 0))


def _store_of(sender: int, arena_id: int) -> tuple[int, int] | None:
    first = _lock_range(sender, arena_id)
    query = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, first, _LOCK_RANGE, 0)
    folder = os.open(FOLDER, os.O_RDONLY)
    try:
        kind, _, start, fd, _ = _FLOCK.unpack(fcntl.fcntl(folder, fcntl.F_OFD_GETLK, query))
    finally:
        os.close(folder)
    return None if kind == fcntl.F_UNLCK else (start - first, fd)


def _lock_range(sender: int, arena_id: int) -> int:
    return (arena_id + sender) % (1 << 39) * _LOCK_RANGE


def _open(pid: int, fd: int, inode: int) -> int | None:
    link = Path(f"/proc/{pid}/fd/{fd}")
    try:
        if link.readlink().parent != Path(FOLDER).resolve():
            return None
        # The number may stand for something else by now, which O_PATH does not disturb.
        pinned = os.open(link, os.O_PATH)
    except (FileNotFoundError, ProcessLookupError):
        return None
    try:
        status = os.fstat(pinned)
        if status.st_ino != inode or status.st_nlink or not stat.S_ISREG(status.st_mode):
            return None
        return os.open(f"/proc/self/fd/{pinned}", os.O_RDWR)
    finally:
        os.close(pinned)


def _is_running(pid: int) -> bool:
    try:
        return "VmSize" in Path(f"/proc/{pid}/status").read_text(errors="replace")
    except OSError:
        return False
