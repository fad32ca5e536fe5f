cimport cython

from interop.core.buffer cimport Buffer
from interop.core.device cimport Device
from interop.core.dtype cimport DType
from interop.core.tensor cimport Tensor


@cython.final
@cython.no_gc
cdef class Copy:
    cdef Tensor dst
    cdef Tensor src  # None fills `dst` with zero bits.
    cdef bint saturate
    cdef object stream
    cdef bint non_blocking
    # The positions along `axis` that a side takes part with, or None for all of them.
    cdef Tensor dst_index, src_index
    cdef int axis

    cdef Copy between(self, Tensor dst, Tensor src)


cdef class Backend:
    cpdef Device resolve(self, Device device)
    cpdef Buffer allocate(self, Py_ssize_t nbytes, Device device, object stream)
    cpdef Buffer allocate_temporary(self, Py_ssize_t nbytes, Device device, object stream)
    cdef int run(self, Copy copy) except -1
    cdef int check(self, Copy copy) except -1
    cdef bint takes_batches(self, Device to, Device origin) except -1
    cdef int run_batch(self, object pairs, object stream, bint non_blocking) except -1
    cdef int check_batch(self, object pairs, object stream, bint non_blocking) except -1
    cdef bint gains_from_batching(self, Tensor src, DType dtype, Device device) noexcept
    cpdef object stream_handle(self, object stream, Device device)
    cpdef adopt(self, Buffer buffer, object stream)
    cpdef publish(self, Buffer buffer, object stream)
    cpdef record_stream(self, Buffer buffer, object stream)
    cpdef synchronize(self, Buffer buffer)
    cpdef wait_for_stream(self, object stream)
    cpdef trim(self)


cdef Copy new_copy(Tensor dst, Tensor src, object stream, bint non_blocking, bint saturate)
cdef Backend backend_for(Device device)
cdef Backend backend_between(Device to, Device origin)
cdef Backend backend_of(Copy copy)
cdef bint is_opaque(Device device) except -1
cdef Device resolve_device(object spec)
cdef bint is_host_visible(Device device) noexcept
cdef bint can_go_as(Device actual, Device label) noexcept
cdef int check_stream(object stream) except -1
cdef int wait_for_host(Buffer buffer) except -1
