"""Makes an arena's file, which has no name, and opens another process's through /proc."""

import os
import stat
import tempfile
from pathlib import Path

from interop.errors import ExchangeError

FOLDER = "/dev/shm"


def create() -> int:
    with tempfile.TemporaryFile(dir=FOLDER, buffering=0) as file:
        return os.dup(file.fileno())


def find(pid: int, fd: int, inode: int) -> int:
    """A new descriptor for the file that process `pid` had as `fd`."""
    try:
        denied = False
        try:
            if (found := _open(pid, fd, inode)) is not None:
                return found
        except PermissionError:
            denied = True  # This is also the answer for a process that is ending.
        # A sender that has ended may have left a keeper, which has the file under the same number.
        running = [int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdecimal()]
        for other in sorted(running, reverse=True):
            try:
                if (found := _open(other, fd, inode)) is not None:
                    return found
            except PermissionError:
                continue
    except OSError as error:
        raise ExchangeError(
            f"cannot open the shared memory of process {pid}: {error.strerror}"
        ) from None
    if denied and _is_running(pid):
        raise ExchangeError(
            f"permission to open the shared memory of process {pid} is denied: it belongs to "
            "another user, or is not dumpable. Send the tensor without sharing it"
        )
    raise gone(pid)


def gone(pid: int) -> ExchangeError:
    return ExchangeError(
        f"the shared memory that process {pid} sent is gone: the sender was killed or is on "
        "another machine, or this handle has been received before"
    )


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
