cimport cython

from interop.core.allocator cimport Allocator
from interop.core.device cimport Device
from interop.core.dtype cimport DType
from interop.core.tensor cimport Tensor
from interop.routing.framework cimport Framework


@cython.final
@cython.no_gc
cdef class Request:
    cdef readonly Framework target
    cdef readonly DType dtype
    cdef dict dtype_map
    cdef public bint in_tree  # Then `dtype` is only for the types of its own kind.
    cdef readonly Device device
    cdef object device_given
    cdef object copy
    cdef public object stream
    cdef readonly bint non_blocking
    cdef readonly bint saturate
    cdef bint ignore_readonly
    cdef bint row_major
    cdef bint explaining
    cdef bint runs_ahead
    cdef bint takes_values  # Whether a gradient may end here, as it does in `copy`.
    cdef Allocator allocator
    cdef str label

    cpdef Tensor load(self, Framework source, object obj)
    cdef DType dtype_for(self, DType source)
    cpdef bint keeps_tied(self, Tensor tensor) except -1


cdef Request new_request(Framework target, object dtype, object device, object copy, object stream)
