cimport cython
from libc.stdint cimport int64_t

from interop.api.python_numbers cimport Numbers
from interop.core.dtype cimport DType
from interop.core.tensor cimport Tensor

# What a column's `parts` are.
cdef enum Form:
    ONE_PER_ITEM
    GATHERED        # One tensor, which has the result's shape already.
    SINGLE_NUMBERS  # One vector, with each item's number.
    SPANS           # Runs of values, in which `spans` finds the items. See `Assembly`.


@cython.final
cdef class Column:
    cdef list values
    cdef list parts
    cdef Form form
    cdef Py_ssize_t first  # The index of the tensor that the result takes after, or -1.
    cdef Numbers numbers   # None if every value is a tensor.
    cdef dict chunks       # By index, the chunks of each value that is not in one piece.
    cdef Tensor spans
    cdef list held         # Buffers that no thread may move until the copies are done.

    cdef list read_tensors(self, bint new_axis, int64_t axis, bint may_gather)
    cdef int read_chunks(self, Py_ssize_t i, list views) except -1
    cdef int combine_chunks(self) except -1
    cdef bint gather(self, bint new_axis, int64_t axis) except -1
    cdef int fit_empty_items(self, bint new_axis, int64_t axis) except -1
    cdef Tensor choose_typed_part(self)
    cdef Tensor leading_part(self)
    cdef bint is_number(self, Tensor part) noexcept


cdef Column read_column(list values, bint new_axis, int64_t axis, bint may_gather, DType hint,
                        object pad)
cdef Column read_spans(list values, Tensor spans)
