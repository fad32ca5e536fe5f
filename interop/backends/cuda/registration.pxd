from interop.core.tensor cimport Tensor


cdef Tensor pin_in_place(Tensor tensor)
