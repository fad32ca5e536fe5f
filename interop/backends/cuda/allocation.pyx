"""Device, pinned and managed memory, from CuPy's allocators."""

import sys

from libc.stdint cimport uintptr_t

import cupy

cimport interop.backends.cuda.context as context
from interop.backends.cuda.context cimport Scope, enter, leave
from interop.backends.cuda.lifetime cimport Pending, drain, drain_all, hold_for_graph, pending_of
from interop.backends.cuda.pinned cimport empty_pinned_cache, take_pinned
from interop.backends.cuda.streams cimport Stream, current_stream, stream_on
from interop.core.buffer cimport new_buffer
from interop.core.dlpack_abi cimport kDLCUDA, kDLCUDAHost

from interop.backends.cuda import driver
from interop.backends.cuda.ring import RING
from interop.errors import DeviceError, OutOfMemoryError

cdef enum:
    ERROR_OUT_OF_MEMORY = 2

# CuPy rounds sizes up without checking for overflow.
cdef Py_ssize_t LARGEST = (<Py_ssize_t>1) << 60
cdef object cuda = cupy.cuda, PooledMemory = cupy.cuda.memory.PooledMemory
# CuPy has no pool of managed memory, and freeing it to the driver waits for the whole device.
cdef object managed_pool = cuda.MemoryPool(cuda.malloc_managed)


cpdef Buffer allocate(Py_ssize_t nbytes, Device device, object stream, object source=None):
    """Memory that may be used on `stream` at once, from CuPy or from `source(nbytes, stream)`."""
    cdef bint on_device = device.dl.device_type == kDLCUDA
    cdef Stream home = stream_on(
        stream, device.dl.device_id if on_device else context.current_ordinal())
    cdef Scope scope
    enter(home.ordinal, &scope)
    try:
        drain(home)
        block = take_or_make_room(nbytes, device, home, source)
        buffer = new_buffer(<char*><uintptr_t>block.ptr, nbytes, device, block)
        buffer.owns_memory = True
        mapping = block.mem if source is None else None
        if source is None:
            describe(buffer, mapping)
        pending = pending_of(buffer)  # With one, no memory is freed inside a deleter.
        if on_device:
            track(pending, block, mapping, home)
        if home.is_capturing():
            hold_for_graph(buffer, home)
    finally:
        leave(&scope)
    return buffer


cdef int describe(Buffer buffer, object mapping) except -1:
    kind = type(mapping)
    buffer.capacity = getattr(mapping, "size", 0)
    if buffer.device.dl.device_type != kDLCUDA:
        buffer.allocator_name = buffer.device.type
    elif kind is PooledMemory:
        buffer.allocator_name = "cupy"
    else:  # CuPy's hook has been set, as by RMM.
        buffer.allocator_name = f"{kind.__module__}.{kind.__name__}"
    return 0


# `mapping` is CuPy's memory object, or None for a block from one of `allocators.py`.
cdef int track(Pending pending, object block, object mapping, Stream home) except -1:
    if type(mapping) is PooledMemory or (mapping is None and block.is_pooled):
        pending.pool_stream = home
    elif mapping is None:
        pending.free_stream, pending.free_on = home, block.free_on
    elif home.lasting and home.thread is None and (
            home.handle == 1 or type(home.owner) is cuda.Stream):
        # CuPy drops arrays with work queued on their stream, so its allocators all allow that.
        pending.free_stream = home
    # The block's last user may still be running there.
    return pending.record_stream(home)


cdef object take_or_make_room(Py_ssize_t nbytes, Device device, Stream stream, object source):
    block = take(nbytes, device, stream, source)
    if block is None and not stream.is_blocked():
        make_room()
        block = take(nbytes, device, stream, source)
    if block is not None:
        return block
    if device.dl.device_type == kDLCUDAHost:
        raise OutOfMemoryError(f"cannot allocate {nbytes:,} bytes of pinned host memory")
    free, total = driver.check(driver.bindings().cuMemGetInfo(), "measure the free memory")
    raise OutOfMemoryError(f"cannot allocate {nbytes:,} bytes on {device}: {free:,} of the GPU's "
                           f"{total:,} are free")


# An object that holds the memory at its `ptr`, or None if there is no room.
cdef object take(Py_ssize_t nbytes, Device device, Stream stream, object source):
    if nbytes > LARGEST:
        return None
    try:
        if source is not None:
            return source(nbytes, stream)
        if device.dl.device_type == kDLCUDAHost:
            return take_pinned(nbytes, stream)
        if device.dl.device_type != kDLCUDA:
            return managed_pool.malloc(nbytes)
        if stream.same_as(current_stream(stream.ordinal)):
            return cuda.alloc(nbytes)
        with stream.for_cupy():
            return cuda.alloc(nbytes)
    except MemoryError:
        return None
    except RuntimeError as error:
        # The allocator may be torch's, whose error is no MemoryError.
        if getattr(error, "status", None) == ERROR_OUT_OF_MEMORY or (
                type(error).__name__ == "OutOfMemoryError"):
            return None
        raise DeviceError(f"CUDA could not allocate memory on {device}: {error}") from error


cdef int make_room() except -1:
    release_held()
    managed_pool.free_all_blocks()
    cupy.get_default_memory_pool().free_all_blocks()
    cupy.get_default_pinned_memory_pool().free_all_blocks()
    torch = sys.modules.get("torch")
    if torch is not None:
        torch.cuda.empty_cache()
    return 0


def release_held():
    """Gives back dropped memory, idle staging chunks and cached pinned blocks."""
    if not context.forked:
        RING.clear()
        drain_all()
        empty_pinned_cache()
