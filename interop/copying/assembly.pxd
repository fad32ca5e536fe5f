cimport cython
from libc.stdint cimport int64_t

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
    cdef int left_axis  # The items' axis whose padding comes before their values, or -1.
    cdef bint is_shaped  # Whether the padding does more than fill items out on the right.
    # If set, the items are not the parts, but runs along the parts' first axis. For each item, this
    # has three int64 values: its part, where it starts there, and its length.
    cdef Tensor spans
    cdef list cursors

    cdef Py_ssize_t count(self) noexcept
    cdef Tensor item(self, Py_ssize_t i)
    cdef tuple largest_item(self)
    cdef int pad_items_to(self, list shape, int left_axis) except -1
    cdef Assembly cut(self, tuple region, Tensor shard)
    cdef list split_at_chunks(self, dict chunks)
    cdef Assembly with_parts(self, list parts, Tensor whole)
    cdef tuple region_of(self, Py_ssize_t i, Py_ssize_t start)


cdef Assembly plan_assembly(list parts, bint new_axis, object axis, bint may_pad)
cdef Assembly plan_spans(list parts, Tensor spans)
cdef int assemble(list assemblies, object stream_for, bint may_overlap) except -1
