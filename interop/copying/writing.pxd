from interop.core.allocator cimport Allocator
from interop.core.backend cimport Copy
from interop.core.device cimport Device
from interop.core.dtype cimport DType
from interop.core.tensor cimport Tensor


cdef int write(Copy copy) except -1
cdef Tensor gathered(Copy copy, DType dtype, Device device)
cdef Copy scattering(Copy copy, Tensor dst, Tensor values)
cdef Tensor duplicate(Tensor src, DType dtype, Device device, bint packed, object stream,
                      bint non_blocking, bint saturate, str label=*, Allocator allocator=*)
