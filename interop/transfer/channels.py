"""Tells whether anybody can still read from a pipe or a Unix socket, without keeping it open.

A channel is known by the inode of its reading end. The descriptor store imports this module alone,
so it uses only the standard library.
"""

import contextlib
import errno
import os
import select
import socket
import stat
import struct
from collections.abc import Callable

UNKNOWN = 0

# From linux/netlink.h, linux/sock_diag.h and linux/unix_diag.h.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, _NLMSG_ERROR = 4, 20, 1, 2
_UDIAG_SHOW_PEER, _UNIX_DIAG_PEER = 4, 2
_ANY = 0xFFFFFFFF
_REQUEST = struct.Struct("=IHH8x B3xIIIII")
_REPLY = struct.Struct("=4xH10x i12x 2xHI")


class Channel:
    """`pipe` is an O_PATH descriptor, which is neither a reader nor a writer. A socket has none."""

    def __init__(self, inode: int, pipe: int | None = None) -> None:
        self.inode = inode
        self.pipe = pipe

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        if self.pipe is not None:
            close(self.pipe)

    def is_closed(self) -> bool:
        """False when in doubt.

        No thread may fork meanwhile. A child would inherit the writer that this opens, and keep the
        pipe's reader from seeing its end.
        """
        try:
            if self.pipe is None:
                return _peer_of(self.inode) is None
            with open(f"/proc/self/fd/{self.pipe}", "wb", 0, opener=_at_once) as writer:
                poller = select.poll()
                poller.register(writer, select.POLLERR)
                return bool(poller.poll(0))
        except OSError:
            return False


def channel_of(fd: int) -> Channel | None:
    """Where bytes that are written to `fd` go, or None if that cannot be watched."""
    with contextlib.suppress(OSError):
        status = os.fstat(fd)
        if stat.S_ISFIFO(status.st_mode):
            return Channel(status.st_ino, os.open(f"/proc/self/fd/{fd}", os.O_PATH))
        if stat.S_ISSOCK(status.st_mode) and (peer := _peer_of(status.st_ino)):
            return Channel(peer)
    return None


def open_here() -> set[int]:
    """The inodes of this process's pipes and sockets."""
    inodes = set()
    for name in os.listdir("/proc/self/fd"):  # noqa: PTH208 (pathlib would slow the store's start)
        with contextlib.suppress(OSError):
            status = os.fstat(int(name))
            if stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode):
                inodes.add(status.st_ino)
    return inodes


def _at_once(path: str, flags: int) -> int:
    return os.open(path, os.O_WRONLY | os.O_NONBLOCK)


def _peer_of(inode: int) -> int | None:
    """The inode at the other end of a Unix socket, or 0. None if there is no such socket."""
    header = _REQUEST.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST
    request = _REQUEST.pack(*header, socket.AF_UNIX, _ANY, inode, _UDIAG_SHOW_PEER, _ANY, _ANY)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(request)
        reply = kernel.recv(4096)
    kind, error, attribute, peer = _REPLY.unpack_from(reply.ljust(_REPLY.size, b"\0"))
    if kind == _NLMSG_ERROR:
        return None if error == -errno.ENOENT else 0
    return int(peer) if attribute == _UNIX_DIAG_PEER else 0
