cimport cython

from interop.core.dtype cimport DType
from interop.core.tensor cimport Tensor


@cython.final
cdef class Numbers:
    cdef list values    # Every item's value, tensors included.
    cdef list places    # The indices of those that are numbers or lists of them. None for all.
    cdef list shapes    # The shape of each of these.
    cdef bint has_lists
    cdef list flat      # All their numbers, end to end.
    cdef Tensor tensor  # The same as one tensor.

    cdef int put_views(self, list parts) except -1
    cdef int check_fit(self, DType dtype) except -1


cdef Numbers uniform_numbers(list values)
cdef Numbers read_numbers(list values, list places, bint new_axis, DType hint, object pad)
