# What other packages may use, by the file that defines it.

from interop.core.dlpack_abi cimport DLManagedTensorVersioned, DLPackExchangeAPI, DLTensor
from interop.core.native cimport Buffer, Device, Tensor


# consumers.pxi

cdef bint is_for_torch(str name) except -1
cdef object torchs_stream(Device device)
cdef object borrower_named(str package)


# exporting.pxi

cdef DLManagedTensorVersioned* to_managed(Tensor tensor) except NULL
cdef Tensor exported_tensor(void* managed, bint versioned)
cdef object to_capsule(Tensor tensor, bint versioned)


# importing.pxi

cdef Tensor from_producer(object producer, object stream, Device device=*, bint may_copy=*)
cdef Device producer_device(object producer)
cdef Tensor peek_capsule(object capsule, object ready_on)
cdef int claim(Tensor tensor) except -1
cdef Tensor from_borrowed(const DLTensor* described, object owner, object ready_on)
cdef const DLPackExchangeAPI* find_exchange_table(object cls) except? NULL
cdef object table_stream(const DLPackExchangeAPI* table, Device device)
cdef int reimport(Buffer buffer, Tensor exported) except -1
