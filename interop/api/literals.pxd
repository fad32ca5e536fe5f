from interop.core.dtype cimport DType
from interop.core.tensor cimport Tensor


cdef Tensor from_literal(object literal, DType wanted, bint saturate)
