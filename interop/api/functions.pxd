from interop.api.indexing cimport IndexedWrite
from interop.core.device cimport Device
from interop.core.dtype cimport DType
from interop.core.tensor cimport Tensor
from interop.routing.request cimport Request


cdef Tensor load(object obj, object stream, Device near=*, DType wanted=*, bint saturate=*)
cdef Request request_like(object like, object dtype, object copy, object stream)
cdef bint is_c_order(object order) except -1
cdef int add_indexed(IndexedWrite indexed, object dst, object src, bint saturate) except -1
