"""Adaptors that count what passes through them, over any allocator."""

import os
import threading
from collections import deque
from numbers import Integral

from interop.core.locking import holding
from interop.core.native import (
    Allocator,
    Buffer,
    Device,
    as_allocator,
    every_allocator,
    trim_backends,
)
from interop.errors import ArgumentError, OutOfMemoryError


class Adaptor(Allocator):
    def __init__(self, upstream: Allocator | str) -> None:
        self._upstream = as_allocator(upstream)
        name = f"{type(self).__name__}({self._upstream.name})"
        super().__init__(name, self._upstream.device_type)

    def acquire(self, nbytes: int, device: Device, stream: object, label: str) -> Buffer:
        return self._upstream.allocate(nbytes, device=device, stream=stream, label=label)

    def trim(self) -> None:
        # `memory.trim` also reaches an adaptor whose `__init__` has failed, or is still running.
        if hasattr(self, "_upstream"):
            self._upstream.trim()


class _Counting(Adaptor):
    def __init__(self, upstream: Allocator | str) -> None:
        super().__init__(upstream)
        self._lock = threading.RLock()
        self._bytes = self._count = 0
        # A release can interrupt any code, this class's included, so it only leaves its size here.
        self._released: deque[int] = deque()

    @property
    def live_bytes(self) -> int:
        """The bytes that were asked for and have not been released.

        Examples
        --------
        >>> counted = interop.memory.Statistics("pool")
        >>> kept = counted.allocate(100)
        >>> counted.live_bytes
        100
        """
        with holding(self._lock):
            while self._released:
                self._bytes -= self._released[0]
                self._count -= 1
                self._released.popleft()  # Last, since KeyboardInterrupt can follow a call.
            return self._bytes

    def _add(self, buffer: Buffer) -> None:
        self._bytes += buffer.nbytes
        self._count += 1
        buffer._on_release(self._released.append, buffer.nbytes)


def _reset_locks() -> None:
    """A thread that held one is not there in a forked child."""
    for allocator in every_allocator():
        if isinstance(allocator, _Counting):
            allocator._lock = threading.RLock()


os.register_at_fork(after_in_child=_reset_locks)


class Limit(_Counting):
    """An allocator that refuses to take its live bytes past a limit.

    Parameters
    ----------
    upstream : Allocator or str
        What provides the memory.
    max_bytes : int
        An allocation that would pass this raises `OutOfMemoryError`.

    Raises
    ------
    ArgumentError
        If `max_bytes` is not a whole number of bytes.

    Examples
    --------
    >>> interop.empty(2000, "uint8", allocator=interop.memory.Limit("pool", 1000))
    Traceback (most recent call last):
    interop.errors.OutOfMemoryError: cannot allocate 2,000 bytes for empty on cpu: ...
    """

    def __init__(self, upstream: Allocator | str, max_bytes: int) -> None:
        super().__init__(upstream)
        if not isinstance(max_bytes, int | Integral) or max_bytes < 0:
            raise ArgumentError(f"max_bytes must be a whole number of bytes, not {max_bytes!r}")
        self._max_bytes = int(max_bytes)

    def acquire(self, nbytes: int, device: Device, stream: object, label: str) -> Buffer:
        with holding(self._lock):
            if self.live_bytes + nbytes > self._max_bytes and self.device_type != "cpu":
                trim_backends()  # Dropped memory counts until its device work is seen to end.
            if self.live_bytes + nbytes > self._max_bytes:
                raise OutOfMemoryError(
                    f"cannot allocate {nbytes:,} bytes for {label} on {device}: "
                    f"{self._bytes:,} of the limit of {self._max_bytes:,} are in use"
                )
            buffer = super().acquire(nbytes, device, stream, label)
            self._add(buffer)
            return buffer


class Statistics(_Counting):
    """An allocator that counts live and peak bytes, and allocations.

    Parameters
    ----------
    upstream : Allocator or str
        What provides the memory.

    Examples
    --------
    >>> with interop.memory.use(interop.memory.Statistics("pool")) as counted:
    ...     x = interop.convert(np.ones(100), "torch", dtype="float16")
    >>> counted.live_bytes, counted.live_count
    (200, 1)
    """

    _peak_bytes = _total_count = 0

    @property
    def peak_bytes(self) -> int:
        """The most that `live_bytes` has been.

        Examples
        --------
        >>> counted = interop.memory.Statistics("pool")
        >>> counted.allocate(100).nbytes, counted.live_bytes, counted.peak_bytes
        (100, 0, 100)
        """
        return self._peak_bytes

    @property
    def total_count(self) -> int:
        """The number of allocations so far, released or not.

        Examples
        --------
        >>> counted = interop.memory.Statistics("pool")
        >>> counted.allocate(100).nbytes, counted.total_count
        (100, 1)
        """
        return self._total_count

    @property
    def live_count(self) -> int:
        """The number of allocations that have not been released.

        Examples
        --------
        >>> counted = interop.memory.Statistics("pool")
        >>> kept = counted.allocate(100)
        >>> counted.live_count
        1
        """
        with holding(self._lock):
            return self._count - len(self._released)

    def acquire(self, nbytes: int, device: Device, stream: object, label: str) -> Buffer:
        buffer = super().acquire(nbytes, device, stream, label)
        with holding(self._lock):
            self._add(buffer)
            self._total_count += 1
            self._peak_bytes = max(self._peak_bytes, self.live_bytes)
        return buffer
