from interop.core.dtype cimport DType
from interop.core.tensor cimport Tensor


cdef object as_copy_mode(object copy)
cpdef int check_cast(DType source, DType destination) except -1
cpdef int check_repack(Tensor src, DType dtype, bint packed) except -1
cdef bint is_whole_packed_bytes(Tensor tensor) noexcept
cdef Tensor checked_source(Tensor dst, Tensor src)
cpdef Tensor as_true_bools(Tensor bools)
