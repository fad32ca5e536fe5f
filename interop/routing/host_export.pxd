from interop.core.tensor cimport Tensor


cdef dict interface_fields(Tensor tensor, object address)
cdef object peek(Tensor tensor)
