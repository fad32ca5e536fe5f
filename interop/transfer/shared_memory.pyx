"""The shared allocator, and the handles by which its tensors cross `multiprocessing`.

The GIL is the lock that arena.h asks for. No Python code may run between getting a Chunk and
giving it its Lease, since a collection could release it.
"""

import os
import time
from multiprocessing.reduction import ForkingPickler

cimport cython
from libc.errno cimport EAGAIN, EFBIG, ENOMEM, ENOSPC, ESTALE, errno
from libc.stdint cimport int64_t

from interop.core.allocator cimport Allocator
from interop.core.backend cimport is_host_visible, wait_for_host
from interop.core.buffer cimport Buffer, new_buffer
from interop.core.device cimport CPU, Device
from interop.core.dtype cimport DType, as_dtype
from interop.core.layout cimport Draft, Span, parse_axes, parse_dense, start_draft
from interop.core.tensor cimport LASTING, Tensor, live, over_memory, span_of
from interop.dlpack.importing cimport claim
from interop.routing.framework cimport Framework, tensors
from interop.routing.request cimport Request, new_request
from interop.routing.router cimport convert_one
cimport interop.transfer.arena as arena
from interop.transfer.arena cimport Chunk, Handle, kHeaderBytes
from interop.transfer.flat cimport copy_of

from interop.errors import DeviceError, ExchangeError, OutOfMemoryError
from interop.transfer import arena_files, farewell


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
    # Small tensors are cut from slabs, which spares them system calls and a page each.
    LARGEST_IN_SLAB = 64 << 10
    SLAB_BYTES = 512 << 10
    LOCK_WAIT_SECONDS = 5

cdef int64_t counted_cached_bytes = 0


cdef void count_cache() noexcept:
    global counted_cached_bytes
    CPU.usage.cached_bytes += arena.cached_bytes() - counted_cached_bytes
    counted_cached_bytes = arena.cached_bytes()


@cython.final
@cython.no_gc
cdef class Lease:
    """This process's use of a chunk. A message holds one handle for all its tensors in there."""

    cdef Chunk* chunk

    def __dealloc__(self):
        if self.chunk != NULL:
            arena.release(self.chunk)
            count_cache()

    def __reduce__(self):
        cdef Handle handle
        if not arena.send(self.chunk, &handle):
            raise ExchangeError("this shared tensor cannot be sent on, as the process was forked "
                                "with no file descriptor free; raise `ulimit -n`")
        return receive, (handle, os.fstat(handle.fd).st_ino)


# `spare` is made beforehand, so that nothing here can fail.
cdef Lease lease_on(Chunk* chunk, Lease spare):
    if chunk.holder == NULL:
        spare.chunk, chunk.holder = chunk, <void*>spare
    count_cache()
    return <Lease>chunk.holder


cdef Lease new_lease(int64_t nbytes):
    cdef Lease lease = Lease.__new__(Lease)
    cdef Chunk* chunk = NULL
    if arena.has_own_arena() or arena.create_arena(arena_files.create()):
        chunk = arena.allocate(nbytes)
    cdef int error = errno
    if chunk != NULL:
        lease_on(chunk, lease)
        if not chunk.reserved:
            with nogil:
                arena.reserve(chunk)
                error = errno
        if chunk.reserved:
            return lease
    lease = None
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

    cdef Lease slab
    cdef int64_t slab_used

    cpdef Buffer acquire(self, Py_ssize_t nbytes, Device device, object stream, str label):
        cdef Lease lease
        cdef int64_t start = kHeaderBytes, size = nbytes
        if nbytes > LARGEST_IN_SLAB:
            lease = self.obtain(nbytes, nbytes)
        else:
            size = (max(nbytes, 1) + ALIGNMENT - 1) & -ALIGNMENT
            lease = self.slab
            # After a fork, the parent goes on cutting from its slab.
            if (lease is not None and arena.is_own(lease.chunk)
                    and self.slab_used + size <= lease.chunk.size):
                start = self.slab_used
            else:
                lease = self.obtain(SLAB_BYTES - kHeaderBytes, nbytes)
            self.slab_used = start + size
            self.slab = lease
        cdef Buffer buffer = new_buffer(lease.chunk.base + start, nbytes, CPU, lease)
        buffer.capacity = size
        return buffer

    cdef Lease obtain(self, int64_t nbytes, Py_ssize_t requested):
        try:
            return new_lease(nbytes)
        except OSError:
            self.trim()
        try:
            return new_lease(nbytes)
        except OSError as error:
            raise allocation_error(error, requested) from None

    cpdef trim(self):
        self.slab = None
        arena.trim()
        count_cache()


def receive(Handle handle, inode):
    cdef Lease spare = Lease.__new__(Lease)
    cdef Chunk* chunk = NULL
    cdef int error
    deadline = time.monotonic() + <int>LOCK_WAIT_SECONDS
    while True:
        if arena.has_arena(handle.arena_id) or arena.adopt_arena(
                arena_files.find(handle.pid, handle.fd, inode), handle.arena_id):
            chunk = arena.receive(handle)
        if chunk != NULL:
            return lease_on(chunk, spare)
        error = errno
        if error == ESTALE:
            raise arena_files.gone(handle.pid)
        if error == ENOMEM:
            raise OutOfMemoryError(f"cannot map {handle.size:,} bytes of shared memory: the "
                                   "process is out of memory, or of mappings (vm.max_map_count)")
        if error != EAGAIN or time.monotonic() > deadline:
            raise ExchangeError(f"cannot lock the shared memory of process {handle.pid}, as a "
                                f"process that uses it may be stopped: {os.strerror(error)}")
        time.sleep(1e-4)


# By address, so that a tensor is still shared after a trip through another framework.
cdef Lease lease_under(Tensor tensor):
    cdef Span span
    if tensor.dtype.is_object or tensor.layout.size == 0 or not is_host_visible(tensor.device):
        return None
    span_of(tensor, &span)
    cdef Chunk* chunk = arena.chunk_at(tensor.data + span.begin)
    if chunk == NULL or tensor.data + span.end > chunk.base + chunk.size:
        return None
    return <Lease>chunk.holder


def reduce_tensor(Tensor tensor not None):
    cdef Buffer buffer = live(tensor).buffer
    cdef Lease lease = lease_under(tensor)
    if lease is None:
        return tensor.__reduce_ex__(4)  # A reducer is not told the protocol.
    wait_for_host(buffer)
    buffer.users += 1  # For good: nothing says when the other process lets go.
    return view_lease, (lease, tensor.data - lease.chunk.base, tensor.dtype.name, tensor.shape,
                        tensor.strides, tensor.flags)


def view_lease(Lease lease not None, int64_t offset, dtype, shape, strides, int flags):
    cdef DType element = as_dtype(dtype)
    cdef Draft draft
    parse_dense(shape, element.itemsize, start_draft(&draft))
    parse_axes(strides, draft.layout.strides, "strides")
    cdef Tensor tensor = over_memory(lease.chunk.base + offset, element, &draft.layout,
                                     flags & LASTING, CPU, lease)
    if lease_under(tensor) is not lease:
        raise ExchangeError("the handle is damaged: its tensor lies outside its memory")
    tensor.buffer.allocator_name = "shared"
    return tensor


def new_share_request():
    return new_request(tensors, None, None, None, None)


def share_tensor(Request request not None, Framework source not None, obj, Tensor tensor not None):
    if tensor.device.type not in ("cpu", "pinned"):
        raise DeviceError(f"share takes host memory, but this tensor is on {tensor.device}; move "
                          "it with .to('cpu') first, or send it as it is, which copies it")
    if tensor.dtype.is_object or (not tensor.flags & ~LASTING and lease_under(tensor) is not None):
        return convert_one(request, source, obj, tensor)
    claim(tensor)
    return copy_of(tensor, ALLOCATOR, CPU)


def undelivered():
    """Each arena with handles from here on their way: its descriptor, and their count's offset."""
    return arena.undelivered()


ALLOCATOR = Shared("shared")
if watch_forks():
    raise MemoryError
ForkingPickler.register(Tensor, reduce_tensor)
farewell.install(undelivered)
