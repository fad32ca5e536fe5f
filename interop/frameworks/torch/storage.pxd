from interop.core.dlpack_abi cimport DLTensor
from interop.core.tensor cimport Tensor


cdef object owner_of(object storage, const DLTensor* described)
cdef int check_in_storage(object storage, const DLTensor* described) except -1
cdef int record_origin(object storage, Tensor origin) except -1
