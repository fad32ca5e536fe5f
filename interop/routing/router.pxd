cimport cython

from interop.core.device cimport Device
from interop.core.tensor cimport Tensor
from interop.routing.framework cimport Framework
from interop.routing.meta cimport TensorMeta
from interop.routing.request cimport Request


@cython.final
@cython.no_gc
cdef class Pending:
    cdef readonly Tensor result  # The view to fill.
    cdef readonly object stream  # The stream to fill it on.
    cdef public Tensor source    # What `convert_or_defer` left to be copied into it, or None.
    cdef object native           # The target's own tensor, if the target allocated the memory.
    cdef Device label
    cdef object traits
    cdef Request narrowing       # If `result` has wide integers: the request that narrows them.

    cpdef object deliver(self, Request request)


cpdef Pending reserve_result(Request request, TensorMeta meta, object model=*, object allocate=*,
                             bint as_source=*)
cpdef object convert_one(Request request, Framework source, object obj, Tensor tensor)
cpdef object explain_one(Request request, Framework source, object obj, Tensor tensor)
cpdef object keep(Request request, Framework source, object obj)
cdef object hand_to(Tensor tensor, str target, object copy)
