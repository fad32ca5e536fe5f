# Device, pinned and managed memory, from CuPy's allocators or another's.

import cupy

from interop.backends.cuda import driver
from interop.backends.cuda.context import relaxed_capture
from interop.backends.cuda.ring import RING
from interop.backends.cuda.torch_streams import started_torch

cdef enum:
    ERROR_OUT_OF_MEMORY = 2

# CuPy rounds sizes up without checking for overflow.
cdef Py_ssize_t LARGEST = (<Py_ssize_t>1) << 60
cdef object cuda = cupy.cuda
# CuPy has no pool of managed memory, and freeing it to the driver waits for the whole device.
cdef object managed_pool = cuda.MemoryPool(cuda.malloc_managed)


cpdef Buffer allocate(Py_ssize_t nbytes, Device device, object stream, object source=None):
    """Memory that may be used on `stream` at once, from CuPy or from a `source` of blocks, which
    `allocators.py` describes."""
    cdef bint on_device = device.dl.device_type == kDLCUDA
    cdef Stream home = stream_on(
        stream, device.dl.device_id if on_device else context.current_ordinal())
    drain(home)
    block = take_or_make_room(nbytes, device, home, source)
    cdef Buffer buffer = new_buffer(<char*><uintptr_t>block.ptr, nbytes, device, block)
    buffer.owns_memory = True
    mapping = block.mem if source is None else None
    if source is None:
        describe(buffer, mapping)
    cdef Pending pending = pending_of(buffer)  # With one, no memory is freed inside a deleter.
    if on_device:
        track(buffer, block, mapping, home)
    elif device.dl.device_type == kDLCUDAHost:
        pending.borrowers = (TORCH,)  # It can reach torch through any library, such as NumPy.
    if home.is_capturing() and not (source is not None and block.is_in_graph_pool(home)):
        hold_for_graph(buffer, home)
    return buffer


@cython.final
@cython.internal
cdef class Scratch:
    """Device memory for the work that a `with` block queues on a stream, which it outlives."""

    cdef char* data
    cdef Buffer buffer
    cdef Stream stream

    def __cinit__(self, Py_ssize_t nbytes, Stream stream):
        self.stream = stream
        if nbytes:
            self.buffer = allocate(nbytes, device_from_dlpack(kDLCUDA, stream.ordinal), stream)
            self.data = self.buffer.data

    def __enter__(self):
        pass

    def __exit__(self, *exception):
        cdef Pending pending = None if self.buffer is None else pending_of(self.buffer)
        # An event spares its release a wait for the whole device.
        if pending is not None and pending.recorded and not self.stream.lasting and (
                not self.stream.is_capturing()):
            pending.events, pending.recorded = (self.stream.record(),), ()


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
cdef int track(Buffer buffer, object block, object mapping, Stream home) except -1:
    cdef Pending pending = pending_of(buffer)
    if type(mapping) is PooledMemory:
        pending.pool_stream = home
    elif mapping is None and block.pool_stream is not None:
        pending.pool_stream = as_stream(block.pool_stream, home.ordinal)
        if not pending.pool_stream.same_as(home):
            pending.add_stream(pending.pool_stream)
            return publish(buffer, home)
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
        with relaxed_capture():
            make_room()
        block = take(nbytes, device, stream, source)
    if block is not None:
        return block
    if device.dl.device_type == kDLCUDAHost:
        raise OutOfMemoryError(f"cannot allocate {nbytes:,} bytes of pinned host memory")
    cdef Scope scope
    enter(stream.ordinal, &scope)
    try:
        free, total = driver.check(driver.bindings().cuMemGetInfo(), "measure the free memory")
    finally:
        leave(&scope)
    raise OutOfMemoryError(f"cannot allocate {nbytes:,} bytes on {device}: {free:,} of the GPU's "
                           f"{total:,} are free")


# An object that holds the memory at its `ptr`, or None if there is no room.
cdef object take(Py_ssize_t nbytes, Device device, Stream stream, object source):
    if nbytes > LARGEST:
        return None
    cdef Scope scope
    # No `return` stands inside: Cython leaks its value if leaving the scope then fails.
    try:
        if source is None or source.needs_current_device:
            enter(stream.ordinal, &scope)
            try:
                block = take_from_cupy(nbytes, device, stream) if source is None else source(
                    nbytes, device, stream)
            finally:
                leave(&scope)
        else:
            with relaxed_capture():
                block = source(nbytes, device, stream)
    except MemoryError:
        return None
    except RuntimeError as error:
        # The allocator may be torch's, whose errors are no MemoryError.
        if getattr(error, "status", None) == ERROR_OUT_OF_MEMORY or (
                type(error).__name__ == "OutOfMemoryError" or "out of memory" in str(error)):
            return None
        raise DeviceError(f"CUDA could not allocate memory on {device}: {error}") from error
    return block


cdef object take_from_cupy(Py_ssize_t nbytes, Device device, Stream stream):
    if device.dl.device_type == kDLCUDAHost:
        return take_pinned(nbytes, stream)
    if device.dl.device_type != kDLCUDA:
        return managed_pool.malloc(nbytes)
    if stream.same_as(current_stream(stream.ordinal)):
        return cuda.alloc(nbytes)
    with stream.for_cupy():
        return cuda.alloc(nbytes)


cdef int make_room() except -1:
    release_held()
    managed_pool.free_all_blocks()
    cupy.get_default_memory_pool().free_all_blocks()
    cupy.get_default_pinned_memory_pool().free_all_blocks()
    if (torch := started_torch()) is not None:
        torch.cuda.empty_cache()
    return 0


def release_held():
    """Gives back dropped memory, idle staging chunks and cached pinned blocks."""
    if not context.forked:
        RING.clear()
        drain_all()
        empty_pinned_cache()
