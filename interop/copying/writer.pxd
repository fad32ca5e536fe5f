cimport cython
from libc.stdint cimport uint32_t
from libcpp cimport bool as cpp_bool
from libcpp.vector cimport vector

from interop.copying.batching cimport Pairs
from interop.core.backend cimport Copy
from interop.core.buffer cimport Buffer
from interop.core.device cimport Device
from interop.core.tensor cimport Tensor


cdef class WriteObserver:
    cpdef check_write(self, Buffer buffer)
    cpdef begin_write(self, Buffer buffer)
    cpdef note_write(self, Buffer buffer)


# The places of a plain copy's two buffers in the lists of its Pairs.
cdef struct Operands:
    uint32_t written, read


@cython.final
cdef class Writer:
    cdef object stream
    cdef public object stream_for
    cdef bint non_blocking, saturate, may_overlap
    cdef readonly Py_ssize_t position

    cdef Pairs plain  # The copies that are one plan each, between any devices.
    cdef vector[Operands] operands
    cdef list others  # The rest: how many plain ones came before each, and its Copy.
    cdef Device to, origin  # Those of the last copy.
    cdef bint takes_batches, has_other_devices

    cpdef add(self, Tensor dst, Tensor src)
    cdef int add_copy(self, Copy copy) except -1
    cpdef run(self)

    cdef bint is_batched(self, Tensor dst, Tensor src) except -1
    cdef object stream_between(self, Device to, Device origin)
    cdef list steps(self)
    cdef list grouped(self, const vector[cpp_bool]& conflicts, list ends)
    cdef int add_plain_to(self, Pairs pairs, size_t i) except -1
    cdef int take(self, tuple step, bint only_checks) except -1


cdef int check_write(Buffer buffer) except -1
cdef int begin_write(Buffer buffer) except -1
cdef int overwrite(Copy copy) except -1
