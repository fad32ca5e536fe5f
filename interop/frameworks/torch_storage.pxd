from libc.stdint cimport int64_t

from interop.core.dlpack_abi cimport DLTensor
from interop.core.tensor cimport Tensor


cdef object owner_of(object storage, const DLTensor* described)
cdef int record_origin(object storage, Tensor origin) except -1
cdef char* memory_of(void** impl, int64_t* nbytes) noexcept
cdef object owner_if_plain(void** impl)
