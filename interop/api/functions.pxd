from interop.core.device cimport Device
from interop.core.dtype cimport DType
from interop.core.tensor cimport Tensor
from interop.routing.framework cimport Framework
from interop.routing.request cimport Request


cdef Tensor load(object obj, object stream, Device near=*, DType wanted=*, bint saturate=*)
cdef Tensor load_local(Framework source, object obj, object stream, Device near, DType wanted,
                       bint saturate)
cdef Request request_like(object like, object dtype, object copy, object stream)
cdef bint is_c_order(object order) except -1


cdef inline bint is_sharded(Framework source, object obj) except -1:
    return source is not None and source.shards_of(obj) is not None
