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
    cdef DType dtype
    cdef dict dtype_map
    cdef readonly Device device
    cdef object copy
    cdef public object stream
    cdef readonly bint non_blocking
    cdef readonly bint saturate
    cdef bint ignore_readonly
    cdef bint explaining
    cdef bint runs_ahead
    cdef Allocator allocator
    cdef str label

    cpdef Tensor load(self, Framework source, object obj)


cdef Request new_request(Framework target, object dtype, object device, object copy, object stream)
