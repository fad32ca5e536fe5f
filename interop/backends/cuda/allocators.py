"""The allocators of pinned and device memory. None has a pool of its own."""

from functools import cache
from importlib import import_module
from typing import Any

from interop.backends.cuda import driver
from interop.core.allocator import Allocator
from interop.core.buffer import Buffer
from interop.core.device import Device
from interop.errors import DeviceError, MissingFrameworkError


class _OverCuda(Allocator):
    # Gives an object that has the address as `ptr`, and frees it when dropped. None is CuPy.
    # Unless it `is_pooled` on its stream, `free_on(handle)` frees it after a stream's work.
    take: Any = None

    def acquire(self, nbytes: int, device: Device, stream: object, label: str) -> Buffer:
        # A device has been resolved, so CUDA has started and this can be imported.
        from interop.backends.cuda.allocation import allocate

        return allocate(nbytes, device, stream, self.take if nbytes else None)


def pinned() -> Allocator:
    return _OverCuda("pinned", "pinned")


def cupy() -> Allocator:
    return _OverCuda("cupy", "cuda")


@cache
def _freeing_stream(ordinal: int) -> Any:
    """For a block that several streams used. By its release, its own may be captured or gone."""
    non_blocking = int(driver.bindings().CUstream_flags.CU_STREAM_NON_BLOCKING)
    return driver.check(driver.bindings().cuStreamCreate(non_blocking), "create a stream")


class _StreamOrderedBlock:
    ptr = 0
    is_pooled = False

    def __init__(self, nbytes: int, stream: Any) -> None:
        if stream.is_capturing():
            raise DeviceError("the stream-ordered allocator cannot be used in a graph's capture")
        self._freeing = _freeing_stream(stream.ordinal)
        result = driver.bindings().cuMemAllocAsync(nbytes, stream.handle)
        self.ptr = int(driver.check(result, f"allocate {nbytes:,} bytes"))

    def free_on(self, stream: Any) -> None:
        driver.check(driver.bindings().cuMemFreeAsync(self.ptr, stream), "free memory")
        self.ptr = 0

    def __del__(self) -> None:
        if self.ptr:
            self.free_on(self._freeing)


class StreamOrdered(_OverCuda):
    """The driver's current memory pool for the device."""

    take = _StreamOrderedBlock

    def __init__(self) -> None:
        super().__init__("stream-ordered", "cuda")


class _TorchBlock:
    ptr = 0
    is_pooled = True

    def __init__(self, nbytes: int, stream: Any) -> None:
        try:
            self._cuda = import_module("torch").cuda
        except ImportError as error:
            raise MissingFrameworkError(f"torch cannot be imported: {error}") from error
        if not self._cuda.is_available():
            raise DeviceError("this torch has no CUDA, and so no caching allocator")
        # torch keys its blocks on the handle, and calls the legacy stream 0.
        handle = 0 if stream.handle == 1 else stream.handle
        self.ptr = self._cuda.caching_allocator_alloc(nbytes, stream.ordinal, handle)

    def __del__(self) -> None:
        if self.ptr:
            self._cuda.caching_allocator_delete(self.ptr)


class Torch(_OverCuda):
    """torch's caching allocator, so that one pool serves both libraries."""

    take = _TorchBlock

    def __init__(self) -> None:
        super().__init__("torch", "cuda")
