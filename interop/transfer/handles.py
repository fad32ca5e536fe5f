"""Sends shared tensors through `multiprocessing` as handles, and cancels those that nobody can get.

A handle keeps its memory until it is received. That can no longer happen once its message has
failed to pickle, or the pipe or socket that it went into has lost its last reader.
"""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from types import CodeType, FrameType
from typing import Any

from interop.core.host_memory import trim_caches
from interop.core.locking import holding
from interop.core.native import Allocator, Tensor
from interop.probes import multiprocessing_queues
from interop.transfer import channels, shared_memory, worker_exit
from interop.transfer.channels import Channel

_COLLECT_SECONDS = 1.0

# `multiprocessing` does not tell a reducer where its message is going. These functions pickle all
# that it sends, and their variables do.
_CONNECTION_IN: dict[CodeType, Callable[[dict[str, Any]], Any]] = {
    Connection.send.__code__: lambda variables: variables["self"],
    **(multiprocessing_queues() or {}),
}


class _Message:
    """One call of a pickler's `dump`."""

    __slots__ = ("caller", "channel", "handles")

    def __init__(self, caller: FrameType | None) -> None:
        self.caller = caller
        self.channel: int | None = None
        self.handles: list[dict[str, int]] = []


class _Pickling(threading.local):
    message: _Message | None = None


_pickling = _Pickling()
_pickler_dump: Callable[[ForkingPickler, object], None] | None = None  # Set by `install`.
_watched: dict[int, Channel] = {}  # By the inode of the end that is written.
_next_collection = 0.0
_no_forks = threading.RLock()  # No thread forks while this is held.


def install() -> None:
    """Teaches `multiprocessing` to send handles, once the program has asked for shared memory.

    Importing this module must not do it, since a fork may import it.
    """
    global _pickler_dump
    with holding(_no_forks):
        if _pickler_dump is None:
            ForkingPickler.register(Tensor, shared_memory.reduce_tensor)
            ForkingPickler.register(shared_memory.Mapping, _reduce_mapping)
            worker_exit.install(_watched)
            _pickler_dump = ForkingPickler.dump
            ForkingPickler.dump = _dump  # type: ignore[method-assign, assignment]


def allocator() -> Allocator:
    install()
    return shared_memory.ALLOCATOR


def receive(handle: dict[str, int], inode: int) -> shared_memory.Mapping:
    install()  # The tensor may be sent on.
    try:
        mapping = shared_memory.attach(handle, inode)
    except MemoryError:
        trim_caches()
        mapping = shared_memory.attach(handle, inode)
    collect(now=False)
    return mapping


def collect(now: bool) -> None:
    """Cancels the handles that cannot arrive. Without `now`, only if it has not done so lately."""
    global _next_collection
    if not now and time.monotonic() < _next_collection:
        return
    _next_collection = time.monotonic() + _COLLECT_SECONDS
    _cancel_on_closed_channels()
    # A dead sender cannot watch its channels, so its handles are kept for this process only.
    if orphaned := shared_memory.channels_of_orphans():
        with contextlib.suppress(OSError):
            shared_memory.cancel_orphans(orphaned - channels.open_here())


def _dump(pickler: ForkingPickler, obj: object) -> None:
    assert _pickler_dump is not None
    outer, message = _pickling.message, _Message(sys._getframe().f_back)
    try:
        _pickling.message = message
        _pickler_dump(pickler, obj)
    except BaseException:
        for handle in message.handles:
            shared_memory.cancel(handle)
        raise
    finally:
        _pickling.message = outer


def _reduce_mapping(mapping: shared_memory.Mapping) -> tuple[Any, ...]:
    message = _pickling.message or _Message(None)
    if message.channel is None:
        message.channel = _watch(_destination(message.caller))
    handle = mapping.send(message.channel, message.handles)
    return receive, (handle, os.fstat(handle["fd"]).st_ino)


def _destination(dumps: FrameType | None) -> int | None:
    """The descriptor that the caller of `ForkingPickler.dumps` will write to."""
    sender = dumps and dumps.f_back
    if sender is None or sender.f_code not in _CONNECTION_IN:
        return None
    variables = sender.f_locals
    try:
        return int(_CONNECTION_IN[sender.f_code](variables).fileno())
    except OSError:
        return None
    finally:
        if sys.version_info < (3, 13):
            variables.clear()  # The frame keeps this snapshot, and with it the message.


def _watch(fd: int | None) -> int:
    if fd is None:
        return channels.UNKNOWN
    inode = os.fstat(fd).st_ino
    if (channel := _watched.get(inode)) is None:
        _cancel_on_closed_channels()  # A new pool or loader often replaces an old one.
        if (channel := channels.channel_of(fd)) is None:
            return channels.UNKNOWN
        _watched[inode] = channel
    return channel.inode


def _cancel_on_closed_channels() -> None:
    with holding(_no_forks):
        closed = {key: each.inode for key, each in _watched.copy().items() if each.is_closed()}
    if closed:
        shared_memory.cancel_sent(set(closed.values()))
    for key in closed:
        _watched.pop(key, None)


def _after_fork() -> None:
    with contextlib.suppress(RuntimeError):  # This module may be imported during the fork.
        _no_forks.release()


shared_memory.set_collector(collect)
os.register_at_fork(
    before=_no_forks.acquire, after_in_parent=_after_fork, after_in_child=_after_fork
)
os.register_at_fork(after_in_child=_watched.clear)
