"""Times a GPU's work by the GPU's own clock, and the host's part in it by the host's.

Events alone would also count the gaps in which the GPU waits for Python to queue the next call. So
a kernel holds the stream until every call is queued, as in NVIDIA's nvbandwidth and nvbench.
"""

import ctypes
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import cupy

from interop.api import empty
from interop.backends.cuda import driver
from interop.backends.cuda.kernels.loader import load_function
from interop.bench.timing import Call

# About a tenth of a second. Queueing a sample's calls takes under a millisecond.
MOST_HELD_CYCLES = 1 << 28


class HoldTimeoutError(Exception):
    """Held work started early: the host waited for it, or took too long to queue the rest."""


class Times(NamedTuple):
    """In seconds, for one call."""

    total: float  # Until its work has ended.
    host: float  # Until it has returned.


class _HoldArguments(ctypes.Structure):
    _fields_ = (
        ("released", ctypes.c_void_p),
        ("timed_out", ctypes.c_void_p),
        ("most_cycles", ctypes.c_longlong),
    )


class Hold:
    """The kernel of `kernels/cuda/hold.cu`, on a stream of the current device."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._kernel = load_function("interop::cuda::hold", stream.device_id)
        self._released, self._timed_out = empty((2, 1), "int32", device="pinned").numpy()

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Work that the block queues starts when the block ends, and has ended when this does."""
        self._released[0] = self._timed_out[0] = 0
        flags = self._released.ctypes.data, self._timed_out.ctypes.data
        arguments = _HoldArguments(*flags, MOST_HELD_CYCLES)
        pointers = ctypes.c_void_p(ctypes.addressof(arguments))
        try:
            launched = driver.bindings().cuLaunchKernel(
                self._kernel, 1, 1, 1, 1, 1, 1, 0, self._stream.ptr, ctypes.addressof(pointers), 0
            )
            driver.check(launched, "hold a stream")
            yield
        finally:
            self._released[0] = 1
            self._stream.synchronize()
        if self._timed_out[0]:
            raise HoldTimeoutError


class Stopwatch:
    """Times calls that queue work on these streams, the first of which is the current device's.

    The work on all of them starts together, and counts until the last has ended. `gpus` are the
    ordinals of the devices that it touches.
    """

    def __init__(self, streams: Sequence[Any], gpus: Sequence[int]) -> None:
        self._first, *self._others = streams
        self._devices = [cupy.cuda.Device(ordinal) for ordinal in gpus]
        self._hold = Hold(self._first)
        self.start, self.end = cupy.cuda.Event(), cupy.cuda.Event()
        self.cache_fillers = []
        for device in self._devices:
            with device:
                self.cache_fillers.append(cupy.cuda.alloc(device.attributes["L2CacheSize"]))

    def by_device(self, call: Call, repeats: int, *, cold: bool) -> Times:
        """Raises `HoldTimeoutError` if a call waits for the GPU."""
        self._prepare(call, cold)
        with self._hold.holding():
            self.start.record(self._first)
            for stream in self._others:
                stream.wait_event(self.start)
            began = time.perf_counter()
            for _ in range(repeats):
                call()
            host = time.perf_counter() - began
            for stream in self._others:
                with cupy.cuda.Device(stream.device_id):
                    done = stream.record()
                self._first.wait_event(done)
            self.end.record(self._first)
        milliseconds = cupy.cuda.get_elapsed_time(self.start, self.end)
        return Times(milliseconds / 1e3 / repeats, host / repeats)

    def by_host(self, call: Call, repeats: int, *, cold: bool) -> Times:
        """For a call that waits for the GPU, or does part of the copy itself."""
        self._prepare(call, cold)
        began = time.perf_counter()
        for _ in range(repeats):
            call()
        returned = time.perf_counter()
        self.finish()
        return Times((time.perf_counter() - began) / repeats, (returned - began) / repeats)

    def finish(self) -> None:
        for device in self._devices:
            device.synchronize()

    def _prepare(self, call: Call, cold: bool) -> None:
        # Even a cold sample calls it first, since loading a kernel can wait for the held stream.
        call()
        self.finish()
        if cold:
            for device, filler in zip(self._devices, self.cache_fillers, strict=True):
                with device:
                    filler.memset_async(0, filler.mem.size)
            self.finish()
