cimport cython

from interop.core.layout cimport Draft
from interop.core.tensor cimport Tensor


@cython.final
cdef class Assembly:
    cdef list parts
    cdef bint new_axis
    cdef int axis
    cdef Draft shape  # Of the whole. Its strides are not used.
    cdef bint is_ragged
    cdef Tensor whole
    cdef Tensor pad  # One value of the whole's dtype, on the CPU.

    cdef Assembly cut(self, tuple region, Tensor shard)
    cdef list split_at_chunks(self, dict chunks)
    cdef Assembly with_parts(self, list parts, Tensor whole)
    cdef tuple region_of(self, Py_ssize_t i, Py_ssize_t start)


cdef Assembly plan_assembly(list parts, bint new_axis, object axis, bint may_pad)
cdef int assemble(list assemblies, object stream_for, bint may_overlap) except -1
