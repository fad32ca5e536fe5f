from interop.core.dlpack_abi cimport DLManagedTensorVersioned, DLTensor
from interop.core.tensor cimport Tensor


cdef DLManagedTensorVersioned* to_managed(Tensor tensor) except NULL
cdef int fill_dltensor(Tensor tensor, DLTensor* out) except -1
cdef bint is_padded(Tensor tensor) noexcept
cdef Tensor exported_tensor(void* managed, bint versioned)
cdef object to_capsule(Tensor tensor, bint versioned)
