from interop.core.device cimport Device
from interop.core.dtype cimport DType
from interop.core.tensor cimport Tensor


cdef Tensor load(object obj, object stream, Device near=*, DType wanted=*, bint saturate=*)
