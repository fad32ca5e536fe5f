cimport cython
from libc.stdint cimport int64_t, uint64_t

from interop.core.tensor cimport Tensor


@cython.final
cdef class Positions:
    cdef str name
    cdef object given
    cdef readonly tuple shape
    cdef readonly Tensor flat  # As a Copy takes it.
    cdef uint64_t least_extent

    cdef int check(self, int axis, int64_t extent) except -1


@cython.final
cdef class IndexedWrite:
    cdef readonly Positions dst_index, src_index
    cdef int64_t axis
    cdef public object stream
    cdef bint non_blocking, saturate
    cdef list steps, operands
    # The two indices without the rows that a later one overwrites, for an axis of this size.
    cdef int64_t distinct_for
    cdef Tensor distinct_dst, distinct_src

    cpdef add(self, Tensor dst, Tensor src)
    cpdef run(self)
    cdef int add_taking(self, Tensor dst, Tensor src, tuple wanted, int dst_axis) except -1
    cdef int add_placing(self, Tensor dst, Tensor src, tuple wanted, int dst_axis) except -1
    cdef int add_step(self, Tensor dst, Tensor src, int axis, bint scatters, bint gathers) except -1
    cdef int drop_repeats(self, int64_t extent) except -1
    cdef Tensor temporary(self, tuple shape, Tensor dst, Tensor src)
    cdef int axis_in(self, Tensor tensor) except -1
