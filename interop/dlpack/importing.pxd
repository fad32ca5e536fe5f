from libc.stdint cimport uint64_t

from interop.core.buffer cimport Buffer
from interop.core.device cimport Device
from interop.core.dlpack_abi cimport DLManagedTensorVersioned, DLPackExchangeAPI, DLTensor
from interop.core.tensor cimport Tensor


cdef Tensor from_producer(object producer, object stream, Device device=*, bint may_copy=*)
cdef Device producer_device(object producer)
cdef Tensor peek_capsule(object capsule, object ready_on)
cdef int claim(Tensor tensor) except -1
cdef Tensor from_managed(DLManagedTensorVersioned* managed, object ready_on)
cdef Tensor from_borrowed(const DLTensor* described, object owner, object ready_on)
cdef const DLPackExchangeAPI* find_exchange_table(object cls) except? NULL
cdef object work_stream(const DLPackExchangeAPI* table, Device device)
cdef int reimport(Buffer buffer, Tensor exported) except -1
