"""The allocators of pinned and device memory. None has a pool of its own."""

from functools import cache
from importlib import import_module
from typing import Any

from interop.backends.cuda import driver
from interop.core.native import Allocator, Buffer, Device
from interop.errors import DeviceError, MissingFrameworkError


class _Block:
    """Memory from `Block(nbytes, device, stream)`, which is freed when the block is dropped."""

    needs_current_device = True
    ptr = 0
    # The handle of the stream on which its pool will reuse it. With None there is no such pool,
    # and `free_on(handle)` frees it after a stream's work.
    pool_stream: int | None = None

    def is_in_graph_pool(self, capturing: Any) -> bool:
        """Whether its allocator keeps it for the graph that this stream is capturing."""
        return False


class _OverCuda(Allocator):
    take: "type[_Block] | None" = None  # None is CuPy.

    def acquire(self, nbytes: int, device: Device, stream: object, label: str) -> Buffer:
        # A device has been resolved, so CUDA has started and this can be imported.
        from interop.backends.cuda.native import allocate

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


class _StreamOrderedBlock(_Block):
    def __init__(self, nbytes: int, device: Device, stream: Any) -> None:
        if stream.is_capturing():
            raise DeviceError(
                "the stream-ordered allocator cannot be used in a CUDA graph's capture; allocate "
                "before the capture begins"
            )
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


class TorchBlock(_Block):
    """A torch storage, on a GPU or pinned."""

    # torch may have a current device that it has not opened, and forgets it if we change ours.
    needs_current_device = False

    def __init__(self, nbytes: int, device: Device, stream: Any) -> None:
        try:
            torch = import_module("torch")
        except ImportError as error:
            raise MissingFrameworkError(f"torch cannot be imported: {error}") from error
        if not torch.cuda.is_available():
            raise DeviceError(
                "allocator='torch' needs a CUDA build of torch that sees a GPU, and this one does "
                "not; choose another allocator"
            )
        if device.type == "pinned":
            block = torch.empty(nbytes, dtype=torch.uint8, device="cpu", pin_memory=True)
            self.storage = block.untyped_storage()
        else:
            self.storage = self._allocate_on_gpu(torch, nbytes, stream)
        self.ptr = self.storage.data_ptr()

    def _allocate_on_gpu(self, torch: Any, nbytes: int, stream: Any) -> Any:
        gpu = torch.device("cuda", stream.ordinal)
        self.pool_stream = torch.cuda.current_stream(gpu).cuda_stream
        handle = 0 if stream.handle == 1 else stream.handle  # torch calls the legacy stream 0.
        # torch keeps the handle, and may use it after any other stream has been destroyed.
        if handle == self.pool_stream or not stream.is_immortal():
            return torch.UntypedStorage(nbytes, device=gpu)
        self.pool_stream = handle
        there = torch.cuda.ExternalStream(handle, gpu) if handle else torch.cuda.default_stream(gpu)
        with torch.cuda.stream(there):
            return torch.UntypedStorage(nbytes, device=gpu)

    def is_in_graph_pool(self, capturing: Any) -> bool:
        if self.pool_stream != capturing.handle:  # As for pinned memory, which has no such pool.
            return False
        try:
            import_module("torch").cuda.CUDAGraph.get_currently_capturing_graph()
        except (AttributeError, RuntimeError):  # torch is too old to say, or is not the captor.
            return False
        return True


class Torch(_OverCuda):
    """torch's caching allocators, so that one pool serves both libraries."""

    take = TorchBlock

    def __init__(self, device_type: str = "cuda") -> None:
        super().__init__("torch", device_type)
