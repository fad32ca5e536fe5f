cimport cython

from interop.core.device cimport Device
from interop.core.tensor cimport Tensor
from interop.routing.framework cimport Framework
from interop.routing.request cimport Request


@cython.final
@cython.no_gc
cdef class Deferred:
    cdef readonly Tensor result
    cdef public Tensor source  # Until the result has been written.
    cdef readonly object stream
    cdef Device label
    cdef object traits


cpdef object convert_one(Request request, Framework source, object obj, Tensor tensor)
cpdef object explain_one(Request request, Framework source, object obj, Tensor tensor)
cpdef object keep(Request request, Framework source, object obj)
cdef object hand_to(Tensor tensor, str target, object copy)
