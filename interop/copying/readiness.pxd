from interop.core.tensor cimport Tensor


cdef int make_ready(Tensor tensor, object stream) except -1
cdef int ready_on(Tensor tensor, object stream, bint non_blocking) except -1
