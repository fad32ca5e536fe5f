"""The shared allocator, and both ends of a handle to its memory.

Each process allocates from one sparse, nameless file in /dev/shm, which a receiver opens through
/proc. Whoever drops a chunk's last reference (see references.h) punches it out of the file.

The GIL is the lock that arena.h asks for. No Python code may run between getting a Chunk and
giving it its Mapping, since a collection could release it.
"""

import os

cimport cython
from libc.errno cimport EFBIG, EMFILE, ENOMEM, ENOSPC, ESTALE, errno
from libc.stdint cimport int64_t, uint64_t

cimport interop.transfer.arena as arena
from interop.core.native cimport (
    CPU,
    LASTING,
    Allocator,
    Buffer,
    Device,
    Draft,
    DType,
    Span,
    Tensor,
    as_dtype,
    is_host_visible,
    live,
    new_buffer,
    over_memory,
    parse_axes,
    parse_dense,
    span_of,
    start_draft,
    wait_for_host,
)
from interop.dlpack.native cimport claim
from interop.routing.native cimport Framework, Request, convert_one, new_request, tensors
from interop.transfer.arena cimport Chunk, Handle, kHeaderBytes
from interop.transfer.flat cimport copy_of

from interop.core.host_memory import register_cache, trim_caches, usable_bytes
from interop.errors import DeviceError, ExchangeError, OutOfMemoryError
from interop.transfer import arena_files


cdef extern from *:
    """
    #include <pthread.h>
    #include "interop/transfer/arena.h"
    // Unlike os.register_at_fork, this leaves no gap for other threads. A fork without the GIL
    // cannot go on to run Python.
    static thread_local bool forks_python;
    static int watch_forks() {
      return pthread_atfork(
          [] { if ((forks_python = Py_IsInitialized() && PyGILState_Check()))
                 interop::shared::before_fork(); },
          [] { if (forks_python) interop::shared::after_fork(false); },
          [] { if (forks_python) interop::shared::after_fork(true); });
    }
    """
    int watch_forks()

cdef enum:
    ALIGNMENT = 64
    # Small tensors are cut from slabs, which spares them system calls and a page each. A survivor
    # keeps its whole slab, so a slab serves one size class and is only a few times that size.
    SIZE_CLASSES = 11
    LARGEST_IN_SLAB = ALIGNMENT << (SIZE_CLASSES - 1)
    TENSORS_IN_SLAB = 16
    LARGEST_SLAB = 512 << 10

cdef object collect = lambda now: None
cdef int64_t counted_cached_bytes = 0


cdef void count_cache() noexcept:
    global counted_cached_bytes
    CPU.usage.cached_bytes += arena.cached_bytes() - counted_cached_bytes
    counted_cached_bytes = arena.cached_bytes()


@cython.final
@cython.no_gc
cdef class Mapping:
    """This process's reference to a chunk. A message has one handle for all its tensors there."""

    cdef Chunk* chunk

    def __dealloc__(self):
        if self.chunk != NULL:
            arena.release(self.chunk)
            count_cache()

    def send(self, uint64_t channel, list sent not None):
        """A new handle. It is also added to `sent`, before an interrupt can come between."""
        cdef Handle handle
        cdef int error
        if arena.send(self.chunk, channel, &handle):
            sent.append(handle)
            return handle
        error = errno
        if error == EMFILE:
            raise ExchangeError("this shared tensor cannot be sent on, as the process was forked "
                                "with no file descriptor free; raise `ulimit -n`")
        raise OutOfMemoryError(f"cannot make a handle in {arena_files.FOLDER}: "
                               f"{os.strerror(error)}")


# `spare` is made beforehand, so that nothing here can fail.
cdef Mapping mapping_of(Chunk* chunk, Mapping spare):
    if chunk.owner == NULL:
        spare.chunk, chunk.owner = chunk, <void*>spare
    count_cache()
    return <Mapping>chunk.owner


cdef Mapping new_mapping(int64_t nbytes):
    cdef Mapping mapping = Mapping.__new__(Mapping)
    cdef Chunk* chunk = NULL
    if arena.has_own_arena() or arena.create_arena(arena_files.create()):
        chunk = arena.allocate(nbytes)
    cdef int error = errno
    if chunk != NULL:
        mapping_of(chunk, mapping)
        if not chunk.reserved:
            with nogil:
                arena.reserve(chunk)
                error = errno
        if chunk.reserved:
            return mapping
    mapping = None
    raise OSError(error, os.strerror(error))


cdef object allocation_error(object error, Py_ssize_t nbytes):
    failure = f"cannot allocate {nbytes:,} bytes of shared memory"
    if error.errno == ENOSPC:
        return OutOfMemoryError(f"{failure}: {arena_files.FOLDER} is full. Drop shared tensors, or "
                                "enlarge it (in Docker, with --shm-size)")
    if error.errno == ENOMEM:
        return OutOfMemoryError(f"{failure}: the process is out of memory, or of mappings "
                                "(vm.max_map_count)")
    if error.errno == EFBIG:
        return OutOfMemoryError(f"{failure}: the file size limit is too low; raise `ulimit -f`")
    return ExchangeError(f"{failure} in {arena_files.FOLDER}: {error.strerror}")


@cython.final
cdef class Shared(Allocator):
    """Host memory that other processes of this user can map."""

    cdef list slabs  # The one that is being cut, for each size class.
    cdef int64_t slab_used[SIZE_CLASSES]

    def __cinit__(self):
        self.slabs = [None] * SIZE_CLASSES

    cpdef Buffer acquire(self, Py_ssize_t nbytes, Device device, object stream, str label):
        cdef Mapping mapping
        cdef int64_t start = kHeaderBytes, size = nbytes, slab_bytes
        cdef int size_class = 0
        if nbytes > LARGEST_IN_SLAB:
            mapping = self.obtain(nbytes, nbytes)
        else:
            size = (max(nbytes, 1) + ALIGNMENT - 1) & -ALIGNMENT
            while size > ALIGNMENT << size_class:
                size_class += 1
            mapping = self.slabs[size_class]
            # After a fork, the parent goes on cutting from its slab.
            if (mapping is not None and arena.is_own(mapping.chunk)
                    and self.slab_used[size_class] + size <= mapping.chunk.size):
                start = self.slab_used[size_class]
            else:
                slab_bytes = min(TENSORS_IN_SLAB * ALIGNMENT << size_class, <int>LARGEST_SLAB)
                mapping = self.obtain(slab_bytes, nbytes)
            self.slab_used[size_class] = start + size
            self.slabs[size_class] = mapping
        cdef Buffer buffer = new_buffer(mapping.chunk.base + start, nbytes, CPU, mapping)
        buffer.capacity = size
        return buffer

    cdef Mapping obtain(self, int64_t nbytes, Py_ssize_t requested):
        collect(False)
        try:
            return new_mapping(nbytes)
        except OSError:
            trim_caches()
        try:
            return new_mapping(nbytes)
        except OSError as error:
            raise allocation_error(error, requested) from None

    cpdef trim(self):
        self.slabs = [None] * SIZE_CLASSES
        collect(True)
        arena.trim()
        count_cache()


def attach(Handle handle, inode):
    cdef Mapping spare = Mapping.__new__(Mapping)
    cdef Chunk* chunk = NULL
    if arena.has_arena(handle.arena_id) or arena.adopt_arena(
            arena_files.find(handle.pid, handle.fd, inode, handle.arena_id), handle.arena_id):
        chunk = arena.receive(handle)
    if chunk != NULL:
        return mapping_of(chunk, spare)
    cdef int error = errno
    if error == ESTALE:
        raise arena_files.gone(handle.pid)
    if error == ENOMEM:
        raise OutOfMemoryError(f"cannot map the shared memory of process {handle.pid}: this "
                               "process is out of memory, or of mappings (vm.max_map_count)")
    raise ExchangeError(f"cannot use the shared memory of process {handle.pid}: "
                        f"{os.strerror(error)}")


# By address, so that a tensor is still shared after a trip through another framework.
cdef Mapping mapping_under(Tensor tensor):
    cdef Span span
    if tensor.dtype.is_object or tensor.layout.size == 0 or not is_host_visible(tensor.device):
        return None
    span_of(tensor, &span)
    cdef Chunk* chunk = arena.chunk_at(tensor.data + span.begin)
    if chunk == NULL or tensor.data + span.end > chunk.base + chunk.size:
        return None
    return <Mapping>chunk.owner


def reduce_tensor(Tensor tensor not None):
    cdef Buffer buffer = live(tensor).buffer
    cdef Mapping mapping = mapping_under(tensor)
    if mapping is None:
        return tensor.__reduce_ex__(4)  # A reducer is not told the protocol.
    wait_for_host(buffer)
    buffer.users += 1  # For good: nothing says when the other process lets go.
    return view_mapping, (mapping, tensor.data - mapping.chunk.base, tensor.dtype.name,
                          tensor.shape, tensor.strides, tensor.flags)


def view_mapping(Mapping mapping not None, int64_t offset, dtype, shape, strides, int flags):
    cdef DType element = as_dtype(dtype)
    cdef Draft draft
    parse_dense(shape, element.itemsize, start_draft(&draft))
    parse_axes(strides, draft.layout.strides, "strides")
    cdef Tensor tensor = over_memory(mapping.chunk.base + offset, element, &draft.layout,
                                     flags & LASTING, CPU, mapping)
    if mapping_under(tensor) is not mapping:
        raise ExchangeError("the handle is damaged: its tensor lies outside its memory")
    tensor.buffer.allocator_name = "shared"
    return tensor


def new_share_request(dtype):
    cdef Request request = new_request(tensors, dtype, None, None, None)
    request.takes_values, request.label, request.allocator = True, "share", ALLOCATOR
    return request


def share_tensor(Request request not None, Framework source not None, obj, Tensor tensor not None):
    cdef bint is_on_host = tensor.device.type in ("cpu", "pinned")
    if not is_on_host and request.dtype is None and request.dtype_map is None:
        raise DeviceError(
            f"share takes host memory, but this tensor is on {tensor.device}; convert it with "
            "device='cpu' first, or send it without share, which copies it")
    if not is_on_host or request.dtype_for(tensor.dtype) is not tensor.dtype:
        request = request.on("cpu")
        request.copy = True
        return convert_one(request, source, obj, tensor)
    if tensor.dtype.is_object or (not tensor.flags & ~LASTING
                                  and mapping_under(tensor) is not None):
        return convert_one(request, source, obj, tensor)
    claim(tensor)
    return copy_of(tensor, ALLOCATOR, CPU)


def set_collector(function):
    """`function(now)` cancels the handles that cannot arrive. The calls above give it its turns."""
    global collect
    collect = function


def cancel(Handle handle):
    arena.cancel(handle)


def channels_sent_on():
    return arena.channels_sent_on()


def channels_of_orphans():
    return arena.channels_of_orphans()


def cancel_sent(channels):
    arena.cancel_sent(channels)


def cancel_orphans(channels):
    arena.cancel_orphans(channels)


def store_arenas():
    return arena.store_arenas()


ALLOCATOR = Shared("shared")
register_cache(ALLOCATOR)
arena.set_cache_limit(min(usable_bytes() // 16, 128 << 20))
if watch_forks():
    raise MemoryError
